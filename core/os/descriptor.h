// File descriptors in a process that may close any of them and reuse the number.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <optional>

namespace gpumem {

struct FileId {
  dev_t device;
  ino_t inode;
  bool operator==(const FileId&) const = default;
};

std::optional<FileId> file_id(int descriptor);

// Owns a descriptor for as long as the number still means the file as gpumem opened it. The number
// is never 0, 1 or 2, to which a program may go on printing after it has closed them.
class Descriptor {
 public:
  explicit Descriptor(int number);
  ~Descriptor() { close(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  // The number, or -1 if it is no longer ours.
  int get() const;
  void close() const;

 private:
  int number_;
  std::optional<FileId> id_;
  int tag_ = 0;
};

}  // namespace gpumem
