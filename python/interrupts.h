#pragma once

#include <meshloom/meshloom.h>

namespace meshloom::python {

// While it lasts, Ctrl-C also cancels the executable. Python's own handler only sets a flag, which
// nothing looks at until the run returns. For the main thread alone.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(const Executable& executable);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();
};

}  // namespace meshloom::python
