#include "core/os/descriptor.h"

#include <fcntl.h>

#include <csignal>

#include "core/base/system_calls.h"

namespace gpumem {

std::optional<FileId> file_id(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) return;
  const OwnSystemCalls own;
  if (number <= STDERR_FILENO) {
    number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(number);
  }
  id_ = file_id(number_);
  // The program may open the same file, such as /dev/null, or a new one that gets the same inode.
  // This setting tells the two openings apart, and has no effect without O_ASYNC.
  fcntl(number_, F_SETSIG, SIGURG);
  tag_ = fcntl(number_, F_GETSIG);
}

int Descriptor::get() const {
  const OwnSystemCalls own;
  return id_ && file_id(number_) == id_ && fcntl(number_, F_GETSIG) == tag_ ? number_ : -1;
}

void Descriptor::close() const {
  const OwnSystemCalls own;
  if (get() >= 0) ::close(number_);
}

}  // namespace gpumem
