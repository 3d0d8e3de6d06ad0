// Working memory and large results.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gaitfast {

// Uninitialised, page-aligned floats. The page faults of new memory can take longer than the kernel that
// fills it, so released blocks are kept for later calls: up to about 1.5 times what was ever in use at once,
// and at most 2 GiB. The constructor may throw: use it outside parallel regions.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  size_t bytes() const { return bytes_; }

  float* data;

 private:
  size_t bytes_;
};

// Returns the kept blocks to the system.
void release_scratch();

}  // namespace gaitfast
