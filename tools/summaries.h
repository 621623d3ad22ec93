#pragma once

// What the commands print for people.

#include <string>

#include "driver/run/check.h"

namespace meshloom {

// A labelled line of a summary.
std::string Row(absl::string_view label, absl::string_view text);

std::string SignatureTable(const Module& module);
std::string CountRows(const Program& program);
std::string TimingRows(double compile_seconds, const RunReport& report, int64_t steps);
std::string FeedbackRows(const Signature& signature, absl::Span<const Donation> feedback);
std::string ResultRows(const RunReport& report);
// `against` names what the results were compared with.
std::string VerdictRows(absl::string_view label, const Verdict& verdict, absl::string_view against);

}  // namespace meshloom
