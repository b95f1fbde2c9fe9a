// A patch of the images in shared memory, and how a block's threads bring it there.
#pragma once

#include "common/packed.cuh"
#include "local/shape.cuh"

template <class T>
constexpr int kVector = 16 / sizeof(T);

// A pixel of the patch is a 16-byte vector of samples, which ldmatrix takes as one row. Further
// samples are in further planes. The planner picks pitches that spread a window over the banks.
//
// A thread loads Pixels neighbouring pixels at once. That can be 2 for half types, if a pixel's
// address is as even or odd in every sample.
template <int Channels, int Rows, int Cols, int Planes, int RowPitch, int ChannelPitch,
          int PlanePitch, int Pixels>
struct Patch {
  static constexpr int kChannels = Channels, kRows = Rows, kCols = Cols, kPixels = Pixels;
  static constexpr int kPlanePitch = PlanePitch, kSize = Planes * PlanePitch;
  static constexpr int kRowItems = Pixels == 1 ? Cols : Cols / 2 + 1;
  static constexpr int kItems = Planes * Channels * Rows * kRowItems;

  static __device__ constexpr int at(int channel, int row, int col) {
    return channel * ChannelPitch + row * RowPitch + col;
  }
};

// The patch's top left corner in the images, which may lie outside them, and their channels from
// the patch's first one on.
struct Corner {
  int row, col, channels;
};

// Count items for each thread, on their way through its registers. An item is Pixels pixels of one
// plane. Neighbouring threads read neighbouring memory, and what is outside the images is zero.
template <class T, class P, class Images, int Height, int Width, int Threads, int Count>
class Stager {
 public:
  __device__ __forceinline__ Stager(const T* images, Corner corner, uint32 first_item = 0) {
    UNROLLED(i, Count) {
      uint32 plane = first_item + i * Threads + threadIdx.x;
      const bool exists = plane < P::kItems;
      int channel = Images::kChannelsLast ? divmod<P::kChannels>(plane) : 0;
      int col = divmod<P::kRowItems>(plane) * P::kPixels;
      const int row = divmod<P::kRows>(plane);
      if (!Images::kChannelsLast) channel = divmod<P::kChannels>(plane);
      const T* from = images + Images::at(channel, corner.row + row, corner.col + col);
      const int odd = reinterpret_cast<uint64>(from) / sizeof(T) % P::kPixels;
      col -= odd;
      const bool inside = exists && channel < corner.channels && within(corner.row + row, Height) &&
                          within(corner.col + col + P::kPixels - 1, Width + P::kPixels - 1);
      Item& item = items_[i];
      item.from = from - odd + plane * kVector<T> * Images::kSample;
      item.sample = inside ? plane * kVector<T> : kNoSample;
      item.place = plane * P::kPlanePitch + P::at(channel, row, col);
      UNROLLED(turn, P::kPixels) {
        item.in_patch[turn] = exists && within(col + pixel_in(turn), P::kCols);
        item.in_image[turn] = within(corner.col + col + pixel_in(turn), Width);
      }
    }
  }

  __device__ __forceinline__ void fetch(int first_sample, int batch) {
    UNROLLED(i, Count) {
      const T* from = items_[i].from + first_sample * Images::kSample;
      const int present = batch - first_sample - items_[i].sample;
      UNROLLED(n, kVector<T>)
      values_[i].load(n * P::kPixels, from + n * Images::kSample, n < present);
    }
  }

  __device__ __forceinline__ void store(uint4* patch) const {
    UNROLLED(i, Count) UNROLLED(turn, P::kPixels) {
      uint32 w[4];
      UNROLLED(j, 4) {
        w[j] = values_[i].template word<P::kPixels>(j, 0, pixel_in(turn));
        if (P::kPixels > 1 && !items_[i].in_image[turn]) w[j] = 0;
      }
      if (items_[i].in_patch[turn]) {
        patch[items_[i].place + pixel_in(turn)] = make_uint4(w[0], w[1], w[2], w[3]);
      }
    }
  }

 private:
  static constexpr int kNoSample = 1 << 30;

  // Every other quad starts with its second pixel, so that eight lanes store to all the banks.
  static __device__ __forceinline__ int pixel_in(int turn) {
    return (turn + threadIdx.x / 4) % P::kPixels;
  }

  struct Item {
    const T* from;
    int sample, place;
    bool in_patch[P::kPixels], in_image[P::kPixels];
  } items_[Count];
  Packed<T, kVector<T> * P::kPixels, P::kPixels> values_[Count];
};

// Stages a whole patch, Count items for each thread at a time.
template <class P, class Images, int Height, int Width, int Threads, int Count, class T>
__device__ __forceinline__ void stage(uint4* patch, const T* images, Corner corner, int samples) {
#pragma unroll 1
  for (uint32 first = 0; first < P::kItems; first += Count * Threads) {
    Stager<T, P, Images, Height, Width, Threads, Count> stager(images, corner, first);
    stager.fetch(0, samples);
    stager.store(patch);
  }
}
