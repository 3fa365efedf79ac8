#include "core/calls/batch_copies.h"

#include <algorithm>
#include <vector>

#include "core/driver/scopes.h"

namespace gpumem {
namespace {

using Copy = BatchCopyCalls::Copy;

// 0 for an array.
CUdeviceptr pointer_of(const CUmemcpy3DOperand& end) {
  return end.type == CU_MEMCPY_OPERAND_TYPE_POINTER ? end.op.ptr.ptr : 0;
}

// At least all the addresses that the copy touches at this end.
Span reach_of(const Copy& copy, const CUmemcpy3DOperand& end) {
  constexpr size_t kLargestElement = 16;
  constexpr size_t kAllAddresses = size_t{1} << 57;
  const CUdeviceptr start = pointer_of(end);
  if (start == 0) return {};
  size_t bytes = pointer_of(copy.src) == 0 || pointer_of(copy.dst) == 0 ? kLargestElement : 1;
  for (const size_t factor :
       {std::max(end.op.ptr.rowLength, copy.extent.width),
        std::max(end.op.ptr.layerHeight, copy.extent.height), copy.extent.depth})
    bytes = factor > kAllAddresses / std::max<size_t>(bytes, 1) ? kAllAddresses : bytes * factor;
  return {start, start + bytes};
}

bool is_well_formed(const Copy& copy) {
  const auto is_named = [](const CUmemcpy3DOperand& end) {
    return pointer_of(end) != 0 || end.type == CU_MEMCPY_OPERAND_TYPE_ARRAY;
  };
  return is_named(copy.src) && is_named(copy.dst) &&
         std::min({copy.extent.width, copy.extent.height, copy.extent.depth}) > 0 &&
         copy.srcAccessOrder >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
         copy.srcAccessOrder <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
}

// Empty if the batch is faulty.
std::vector<Copy> as_boxes(const BatchCopyCalls::Ranges& batch) {
  if (batch.to == nullptr || batch.from == nullptr || batch.sizes == nullptr ||
      batch.attributes == nullptr || batch.firsts == nullptr || batch.attribute_count == 0 ||
      batch.firsts[0] != 0)
    return {};
  std::vector<Copy> copies(batch.count);
  size_t begun = 0;
  for (size_t i = 0; i < batch.count; ++i) {
    if (begun < batch.attribute_count && batch.firsts[begun] == i) ++begun;
    Copy& copy = copies[i];
    copy.src.type = copy.dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    copy.src.op.ptr.ptr = batch.from[i];
    copy.dst.op.ptr.ptr = batch.to[i];
    copy.extent = {batch.sizes[i], 1, 1};
    copy.srcAccessOrder = batch.attributes[begun - 1].srcAccessOrder;
  }
  if (begun != batch.attribute_count) copies.clear();
  return copies;
}

bool is_pageable(CUdeviceptr address) {
  CUmemorytype type{};
  return address != 0 && driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                      address) == CUDA_ERROR_INVALID_VALUE;
}

CUresult copy_between_pointers(const Copy& copy, CUstream stream) {
  const auto& from = copy.src.op.ptr;
  const auto& to = copy.dst.op.ptr;
  const auto [width, height, depth] = copy.extent;
  if (height == 1 && depth == 1) return driver.cuMemcpyAsync(to.ptr, from.ptr, width, stream);
  CUDA_MEMCPY3D box{};
  box.srcMemoryType = box.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  box.srcDevice = from.ptr;
  box.srcPitch = from.rowLength != 0 ? from.rowLength : width;
  box.srcHeight = from.layerHeight != 0 ? from.layerHeight : height;
  box.dstDevice = to.ptr;
  box.dstPitch = to.rowLength != 0 ? to.rowLength : width;
  box.dstHeight = to.layerHeight != 0 ? to.layerHeight : height;
  box.WidthInBytes = width;
  box.Height = height;
  box.Depth = depth;
  return driver.cuMemcpy3DAsync(&box, stream);
}

// An ordinary call reads pageable memory before it returns, and all else in the stream's order.
// Where the program asked for the other, this waits for the stream.
CUresult make_copy(Copy copy, BatchCopyCalls::OneCopy with_array, CUstream stream) {
  const bool has_array = pointer_of(copy.src) == 0 || pointer_of(copy.dst) == 0;
  const bool is_read_at_once = is_pageable(pointer_of(copy.src));
  if (is_read_at_once) {
    if (has_array) return with_array(copy);
    if (copy.srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
      GPUMEM_TRY(driver.cuStreamSynchronize(stream));
    return copy_between_pointers(copy, stream);
  }
  const auto order = std::exchange(copy.srcAccessOrder, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
  GPUMEM_TRY(has_array ? with_array(copy) : copy_between_pointers(copy, stream));
  return order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL ? driver.cuStreamSynchronize(stream)
                                                             : CUDA_SUCCESS;
}

}  // namespace

CUresult BatchCopyCalls::copy_ranges(Forward forward, const Ranges& batch, CUstream stream,
                                     size_t* failed) {
  const auto no_array = [](Copy& /*copy*/) { return CUDA_ERROR_INVALID_VALUE; };
  bool has_spilled = false;
  for (const Device& device : registry.devices()) has_spilled |= device.spilled > 0;
  return copy_boxes(forward, no_array, has_spilled ? as_boxes(batch) : std::vector<Copy>(), stream,
                    failed);
}

CUresult BatchCopyCalls::copy_boxes(Forward forward, OneCopy with_array,
                                    std::span<const Copy> copies, CUstream stream, size_t* failed) {
  ordering.skipped_waits.complete();
  const auto may_have_spilled = [&](const Copy& copy) {
    return spilled.is_partly_on_host(reach_of(copy, copy.src)) ||
           spilled.is_partly_on_host(reach_of(copy, copy.dst));
  };
  if (!spill.is_on() || std::none_of(copies.begin(), copies.end(), may_have_spilled) ||
      registry.current_context() == nullptr ||
      !std::all_of(copies.begin(), copies.end(), is_well_formed) || is_capturing(stream))
    return rescue.retry(forward);
  const RelaxedCapture relaxed;  // A wait would end another stream's capture.
  for (size_t i = 0; i < copies.size(); ++i) {
    const CUresult result = rescue.retry([&] { return make_copy(copies[i], with_array, stream); });
    if (result == CUDA_SUCCESS) continue;
    if (failed != nullptr) *failed = i;
    return result;
  }
  return CUDA_SUCCESS;
}

}  // namespace gpumem
