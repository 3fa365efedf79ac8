// Runs the case that its argument names, or with no argument lists them all.
// The topics are compiled as one file, since nvcc takes seconds for each.
#include "tests/gpu/conformance/blocks.cuh"
#include "tests/gpu/conformance/capture.cuh"
#include "tests/gpu/conformance/loading.cuh"
#include "tests/gpu/conformance/memory.cuh"
#include "tests/gpu/conformance/processes.cuh"
#include "tests/gpu/conformance/same_memory.cuh"
#include "tests/gpu/conformance/stream_order.cuh"
#include "tests/gpu/conformance/waiting_free.cuh"

int main(int argc, char** argv) {
  using gpumem::test::cases;
  if (argc == 1) {
    for (const auto& each : cases) std::puts(each.first.c_str());
  } else if (std::string(argv[1]) == gpumem::test::kIpcReader) {
    gpumem::test::read_shared_blocks();
  } else {
    REQUIRE_EQ(cases.count(argv[1]), 1);
    cases.at(argv[1])();
  }
}
