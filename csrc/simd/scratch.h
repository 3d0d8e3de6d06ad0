// Working memory for one call.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gaitfast {

// Uninitialised, page-aligned floats. Page faults take longer than a small kernel does, so each thread keeps
// some released blocks for its next call. The constructor may throw: use it outside parallel regions.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* data;

 private:
  size_t bytes_;
};

// Makes the first writes to a large new buffer several times cheaper.
void advise_huge_pages(float* data, int64_t floats);

}  // namespace gaitfast
