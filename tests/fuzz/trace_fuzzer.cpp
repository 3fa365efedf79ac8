// Each input is read as a trace; again with its checksums put right; and as the contents of one
// frame, in each version.
#include "core/trace/encoder.h"
#include "tests/fuzz/recording_fuzzer.h"

namespace {

std::string with_good_checksums(std::string trace) {
  std::array<uint32_t, 2> header{};
  for (size_t at = gpumem::TraceEncoder::file_header().size(); at + sizeof header <= trace.size();
       at += sizeof header + header[0]) {
    std::memcpy(header.data(), &trace[at], sizeof header);
    header[1] = gpumem::checksum(std::string_view(trace).substr(at + sizeof header, header[0]));
    std::memcpy(&trace[at], header.data(), sizeof header);
  }
  return trace;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  gpumem::read_and_report(bytes, gpumem::read_trace);
  gpumem::read_and_report(with_good_checksums(bytes), gpumem::read_trace);
  const std::array<uint32_t, 2> header{static_cast<uint32_t>(size), gpumem::checksum(bytes)};
  std::string trace = gpumem::TraceEncoder::file_header();
  trace.append(reinterpret_cast<const char*>(header.data()), sizeof header).append(bytes);
  for (uint32_t version = 1; version <= gpumem::kTraceVersion; ++version) {
    trace[gpumem::kTraceMagic.size()] = static_cast<char>(version);
    gpumem::read_and_report(trace, gpumem::read_trace);
  }
  return 0;
}
