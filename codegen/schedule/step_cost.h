#pragma once

#include "runtime/host/host_program.h"
#include "target/cost_model.h"

namespace meshloom {

// The predicted duration of a step by itself, without the blocks inside it. Only a collective
// interferes with other work.
TransferCost StepCost(const Step& step, const HostProgram& program, const Target& target);

// The share of its usual pace at which work goes on beside a transfer.
double PaceBeside(const TransferCost& transfer);

}  // namespace meshloom
