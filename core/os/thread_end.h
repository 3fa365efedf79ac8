// Hears of the end of one of the program's threads.
#pragma once

#include <pthread.h>

#include <functional>

namespace gpumem {

// The key's destructor calls the function that the thread has stored under it. Destructors run in
// the order in which their keys were made, and the driver ends a thread's own stream in one of its
// own. So this is first called before the driver starts.
inline pthread_key_t thread_end_key() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made,
                       [](void* action) { (*static_cast<std::function<void()>*>(action))(); });
    return made;
  }();
  return key;
}

}  // namespace gpumem
