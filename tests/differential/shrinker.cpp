#include "tests/differential/shrinker.h"

#include <algorithm>
#include <map>
#include <set>

namespace gpumem::differential {
namespace {

bool mentions(const Step& step, const std::string& word) {
  return step.thread == word || step.context == word || step.kind == word ||
         std::find(step.operands.begin(), step.operands.end(), word) != step.operands.end();
}

// Invariant: program_ shows the difference.
class Shrinker {
 public:
  Shrinker(Program program, const Trial& trial, const std::function<bool()>& must_stop)
      : program_(std::move(program)), trial_(trial), must_stop_(must_stop) {}

  Program run() {
    for (size_t kept = 2; kept < program_.size(); kept *= 3) {
      if (cut([&](size_t i) { return i + kept < program_.size(); })) break;
    }
    for (size_t before = 0; before != program_.size();) {
      before = program_.size();
      if (program_.size() > 8) cut_words();
      for (size_t length = program_.size() / 2; length > 1; length /= 2) cut_runs(length);
      cut_runs(1);
      if (program_.size() == before) simplify_waits();
    }
    move_all(&Step::thread, "t0");
    move_all(&Step::context, "c0");
    return program_;
  }

 private:
  bool attempt(const Program& candidate) {
    if (must_stop_() || candidate == program_ || !tried_.insert(to_text(candidate)).second)
      return false;
    const std::optional<Program> shown = trial_(candidate);
    if (shown) program_ = *shown;
    return shown.has_value();
  }

  bool cut(const std::function<bool(size_t)>& goes) {
    if (must_stop_()) return false;
    Program candidate;
    for (size_t i = 0; i < program_.size(); ++i) {
      if (i + 1 == program_.size() || !goes(i)) candidate.push_back(program_[i]);
    }
    return attempt(candidate);
  }

  // All steps of one kind, or on one block or stream, go together. The commonest go first.
  void cut_words() {
    std::map<std::string, size_t> counts;
    for (const Step& step : program_) {
      for (const std::string& word : words_of(to_text(step))) ++counts[word];
    }
    std::set<std::pair<size_t, std::string>, std::greater<>> ranked;
    for (const auto& [word, count] : counts) ranked.emplace(count, word);
    for (const auto& entry : ranked) {
      if (must_stop_()) return;
      const auto has_word = [&](const Step& step) { return mentions(step, entry.second); };
      if (std::count_if(program_.begin(), program_.end(), has_word) > 1 &&
          !has_word(program_.back()))
        cut([&](size_t i) { return has_word(program_[i]); });
    }
  }

  void cut_runs(size_t length) {
    for (size_t start = 0; start + 1 < program_.size();) {
      if (!cut([&](size_t i) { return i >= start && i < start + length; })) start += length;
    }
  }

  // A chain of events and waits cannot lose one link, but a single wait may do for all of it.
  void simplify_waits() {
    if (program_.size() > 30) return;
    for (size_t length = 4; length > 1; --length) {
      for (size_t start = 1; start + length < program_.size(); ++start) {
        Program candidate = program_;
        candidate[start] = {program_[start].thread, program_[start].context, "sync_context", {}};
        candidate.erase(candidate.begin() + start + 1, candidate.begin() + start + length);
        if (attempt(candidate)) return;
      }
    }
  }

  void move_all(std::string Step::*place, const char* to) {
    Program candidate = program_;
    for (Step& step : candidate) step.*place = to;
    attempt(candidate);
  }

  Program program_;
  const Trial& trial_;
  const std::function<bool()>& must_stop_;
  std::set<std::string> tried_;
};

}  // namespace

Program shrink(Program program, const Trial& trial, const std::function<bool()>& must_stop) {
  return Shrinker(std::move(program), trial, must_stop).run();
}

}  // namespace gpumem::differential
