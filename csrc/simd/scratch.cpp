#include "simd/scratch.h"

#include <sys/mman.h>

#include <new>

namespace gaitfast {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kKeptBytes = size_t{192} << 20;
constexpr int kKeptBlocks = 4;

struct Block {
  float* data;
  size_t bytes;
};

// Released blocks, oldest first.
struct Cache {
  Block blocks[kKeptBlocks];
  int count = 0;
  size_t bytes = 0;

  Block take(int index) {
    const Block block = blocks[index];
    for (--count; index < count; ++index) blocks[index] = blocks[index + 1];
    bytes -= block.bytes;
    return block;
  }

  void drop_oldest() {
    const Block block = take(0);
    munmap(block.data, block.bytes);
  }

  ~Cache() {
    while (count) drop_oldest();
  }
};

thread_local Cache cache;

size_t round_to_huge_pages(size_t bytes) { return (bytes + kHugePage - 1) / kHugePage * kHugePage; }

float* map_aligned(size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_to_huge_pages(address) - address;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead) munmap(mapping, lead);
  munmap(start + bytes, kHugePage - lead);
  return reinterpret_cast<float*>(start);
}

}  // namespace

Scratch::Scratch(int64_t floats) : bytes_(round_to_huge_pages(floats * sizeof(float) + 1)) {
  int best = -1;
  for (int index = 0; index < cache.count; ++index) {
    const size_t bytes = cache.blocks[index].bytes;
    if (bytes >= bytes_ && (best < 0 || bytes < cache.blocks[best].bytes)) best = index;
  }
  if (best < 0) {
    data = map_aligned(bytes_);
    advise_huge_pages(data, bytes_ / sizeof(float));
  } else {
    const Block block = cache.take(best);
    data = block.data;
    bytes_ = block.bytes;
  }
}

Scratch::~Scratch() {
  if (bytes_ > kKeptBytes) {
    munmap(data, bytes_);
    return;
  }
  while (cache.count == kKeptBlocks || cache.bytes + bytes_ > kKeptBytes) cache.drop_oldest();
  cache.blocks[cache.count++] = {data, bytes_};
  cache.bytes += bytes_;
}

void advise_huge_pages([[maybe_unused]] float* data, [[maybe_unused]] int64_t floats) {
#ifdef MADV_HUGEPAGE
  const uintptr_t begin = round_to_huge_pages(reinterpret_cast<uintptr_t>(data));
  const uintptr_t end = reinterpret_cast<uintptr_t>(data + floats) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace gaitfast
