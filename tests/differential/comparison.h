// Finds where two runs of a program differ.
#pragma once

#include <string>
#include <vector>

#include "tests/differential/program.h"

namespace gpumem::differential {

// What a run noted: a line for each step, and one for the exit. A run that ends early has a last
// line that says how.
using Transcript = std::vector<std::string>;

inline constexpr const char* kTaken = "taken";
inline constexpr const char* kSkipped = "skipped";
inline constexpr const char* kBlocked = "blocked_by_gate";
inline constexpr const char* kHung = "hung";
inline constexpr const char* kDied = "died";  // And then ":STATUS".

// Notes of the most bytes held so far, which need only be within a bound.
inline constexpr const char* kCardPeak = "card_peak";
inline constexpr const char* kPinnedPeak = "pinned_peak";

// With nothing live: how far cuMemGetInfo has moved since the last such time, and what is held.
// What is held is not compared. It is there to explain a change.
inline constexpr const char* kFreeChange = "free_change";
inline constexpr const char* kCardNow = "card_now";
inline constexpr const char* kPinnedNow = "pinned_now";

struct Difference {
  size_t step = 0;   // The program's length stands for its exit.
  std::string kind;  // Such as "free: cuMemFree:700 -> cuMemFree:0". It holds no values.
  std::string expected;
  std::string actual;
};

bool ended_early(const Transcript& transcript);

// The room on the card in which gpumem must run what plain CUDA ran.
size_t room_for(const Transcript& reference);

// Goes on past a difference for as long as both runs are still in the same state. Nothing is
// compared from where the reference ended early.
std::vector<Difference> compare(const Program& program, const Transcript& reference,
                                const Transcript& subject);

}  // namespace gpumem::differential
