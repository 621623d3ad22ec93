#include "ir/evaluator/stepping.h"

#include "ir/values/strided_copy.h"

namespace meshloom::evaluator {

Stepping::Stepping(const Instruction& op, Arrays operands)
    : shapes_(op.shape.Leaves()),
      attrs_(op.is(Opcode::kScan) ? op.as<ScanAttrs>() : ScanAttrs{.dimensions = {0}}),
      inputs_(operands.begin(), operands.end() - attrs_.carries),
      carries_(operands.end() - attrs_.carries, operands.end()) {
  for (size_t i = 0; i < shapes_.size() - carries_.size(); ++i) outputs_.emplace_back(shapes_[i]);
  if (op.is(Opcode::kMap)) {
    for (Arrays* arrays : {&inputs_, &outputs_}) {
      for (Literal& x : *arrays) x = x.WithShape(x.shape().WithDims({op.shape.element_count()}));
    }
  }
  length_ = inputs_[0].shape().dim(attrs_.dimensions[0]);
}

Arrays Stepping::Arguments() const {
  Arrays arguments;
  for (const Literal& input : inputs_) {
    const Dims others = Complement(input.shape().rank(), attrs_.dimensions);
    const Dims strides = RowMajorStrides(input.shape().dims());
    arguments.push_back(Strided(input, Pick(input.shape().dims(), others), Pick(strides, others),
                                position() * strides[attrs_.dimensions[0]]));
  }
  arguments.insert(arguments.end(), carries_.begin(), carries_.end());
  return arguments;
}

void Stepping::Take(const Arrays& returned) {
  const int64_t dim = attrs_.dimensions[0];
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Shape slice = outputs_[i].shape().WithDim(dim, 1);
    const Dims origin(slice.rank());
    Dims place = origin;
    place[dim] = position();
    CopyBox(returned[i].WithShape(slice), origin, outputs_[i], place, slice.dims());
  }
  carries_.assign(returned.begin() + outputs_.size(), returned.end());
  ++taken_;
}

Arrays Stepping::Results() const {
  Arrays results;
  for (const Literal& output : outputs_)
    results.push_back(output.WithShape(shapes_[results.size()]));
  results.insert(results.end(), carries_.begin(), carries_.end());
  return results;
}

}  // namespace meshloom::evaluator
