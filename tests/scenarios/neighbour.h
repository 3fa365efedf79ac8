// For scenarios in which processes share a card.
#pragma once

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <utility>

#include "tests/support/scenario.h"

namespace gpumem::test {

// A process of its own that runs `turn` each time it is told to.
class Neighbour {
 public:
  explicit Neighbour(const Body& turn) {
    REQUIRE(pipe(orders_.data()) == 0 && pipe(answers_.data()) == 0);
    pid_ = fork();
    if (pid_ != 0) {
      close(answers_[1]);
      return;
    }
    alarm(60);
    use_device();
    for (char byte = 0; write(answers_[1], "", 1) == 1 && read(orders_[0], &byte, 1) == 1;) turn();
    _exit(1);
  }
  ~Neighbour() { end(); }
  Neighbour(const Neighbour&) = delete;
  Neighbour& operator=(const Neighbour&) = delete;

  void await() const {
    char byte = 0;
    REQUIRE_EQ(read(answers_[0], &byte, 1), 1);
  }
  void take_turn() const {
    REQUIRE_EQ(write(orders_[1], "", 1), 1);
    await();
  }
  void stop() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void end() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  std::array<int, 2> orders_{};
  std::array<int, 2> answers_{};
  pid_t pid_ = 0;
};

inline void load_shared_card() {
  load_driver();
  if (!on_gpu()) sim->share_cards();
}

}  // namespace gpumem::test
