#include "core/os/output.h"

#include <gtest/gtest.h>
#include <pty.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/descriptor.h"

namespace gpumem {
namespace {

// As the ranks of a job do after su. All their lines together fit in the terminal's buffer.
TEST(Output, LinesOfTwoProcessesStayWholeOnAnotherUsersTerminal) {
  constexpr uid_t kNobody = 65534;
  constexpr size_t kLength = 100;
  constexpr int kLines = 15;
  int reader = 0;
  const pid_t session = forkpty(&reader, nullptr, nullptr, nullptr);
  ASSERT_GE(session, 0);
  if (session == 0) {
    if (fchmod(STDERR_FILENO, 0) != 0 || (getuid() == 0 && setuid(kNobody) != 0)) _exit(1);
    const std::string line = std::string(kLength, fork() == 0 ? 'a' : 'b') + "\n";
    for (int count = 0; count < kLines; ++count) write_without_signals(STDERR_FILENO, line);
    wait(nullptr);
    _exit(0);
  }
  const std::string text = contents_of(Descriptor(reader).get());
  waitpid(session, nullptr, 0);
  for (const char letter : {'a', 'b'}) {
    const std::string line = std::string(kLength, letter) + "\r\n";
    int whole = 0;
    for (size_t at = 0; (at = text.find(line, at)) != std::string::npos; ++at) ++whole;
    EXPECT_EQ(whole, kLines) << text;
  }
}

}  // namespace
}  // namespace gpumem
