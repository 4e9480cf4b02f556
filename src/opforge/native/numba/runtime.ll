; What a loop needs of numba's C code for arrays, strings and lists, on the C library alone.

%MemInfo = type {i64, ptr, ptr, ptr, i64}  ; count, two destructors, data, size

declare ptr @malloc(i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

define ptr @NRT_Allocate(i64 %size) {
  %memory = call ptr @malloc(i64 %size)
  ret ptr %memory
}

define void @NRT_Free(ptr %memory) {
  call void @free(ptr %memory)
  ret void
}

; One block holds the MemInfo and the data.
define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %step = zext i32 %alignment to i64
  %extra = add i64 %step, 40
  %total = call i64 @llvm.uadd.sat.i64(i64 %size, i64 %extra)
  %info = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %info, null
  br i1 %failed, label %done, label %fill
fill:
  %latest = getelementptr i8, ptr %info, i64 %extra
  %mask = sub i64 0, %step
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %latest, i64 %mask)
  %with_data = insertvalue %MemInfo {i64 1, ptr null, ptr null, ptr null, i64 0}, ptr %data, 3
  %whole = insertvalue %MemInfo %with_data, i64 %size, 4
  store %MemInfo %whole, ptr %info
  br label %done
done:
  ret ptr %info
}

define ptr @NRT_MemInfo_alloc(i64 %size) {
  %info = call ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 16)
  ret ptr %info
}

; A list's data is a block of its own, which may move. Its destructor releases the items.
define ptr @NRT_MemInfo_new_varsize_dtor(i64 %size, ptr %destructor) {
  %info = call ptr @malloc(i64 40)
  %data = call ptr @malloc(i64 %size)
  %no_info = icmp eq ptr %info, null
  %no_data = icmp eq ptr %data, null
  %failed = or i1 %no_info, %no_data
  br i1 %failed, label %fail, label %fill
fail:
  call void @free(ptr %info)
  call void @free(ptr %data)
  ret ptr null
fill:
  %counted = insertvalue %MemInfo {i64 1, ptr @free, ptr null, ptr null, i64 0}, ptr %destructor, 2
  %with_data = insertvalue %MemInfo %counted, ptr %data, 3
  %whole = insertvalue %MemInfo %with_data, i64 %size, 4
  store %MemInfo %whole, ptr %info
  ret ptr %info
}

define ptr @NRT_MemInfo_varsize_realloc(ptr %info, i64 %size) {
  %data.at = getelementptr %MemInfo, ptr %info, i32 0, i32 3
  %size.at = getelementptr %MemInfo, ptr %info, i32 0, i32 4
  %old = load ptr, ptr %data.at
  %data = call ptr @realloc(ptr %old, i64 %size)
  store ptr %data, ptr %data.at
  store i64 %size, ptr %size.at
  ret ptr %data
}

define void @NRT_MemInfo_call_dtor(ptr %info) {
  %whole = load %MemInfo, ptr %info
  %release_data = extractvalue %MemInfo %whole, 1
  %release_items = extractvalue %MemInfo %whole, 2
  %data = extractvalue %MemInfo %whole, 3
  %has_items = icmp ne ptr %release_items, null
  br i1 %has_items, label %items, label %check
items:
  call void %release_items(ptr %data)
  br label %check
check:
  %is_apart = icmp ne ptr %release_data, null
  br i1 %is_apart, label %apart, label %done
apart:
  call void %release_data(ptr %data)
  br label %done
done:
  call void @free(ptr %info)
  ret void
}

; It gives the new strides if the array is row-major, and otherwise fails.
define i32 @numba_attempt_nocopy_reshape(i64 %rank, ptr %sizes, ptr %strides, i64 %new_rank,
                                         ptr %new_sizes, ptr %new_strides, i64 %item, i32 %is_f) {
  %scratch = alloca i64, i64 %rank
  %bytes = call i64 @opforge_strides(i64 %rank, ptr %sizes, ptr %scratch, i64 %item)
  call i64 @opforge_strides(i64 %new_rank, ptr %new_sizes, ptr %new_strides, i64 %item)
  %is_empty = icmp eq i64 %bytes, 0
  br i1 %is_empty, label %yes, label %begin
begin:
  br label %next
next:
  %axis = phi i64 [0, %begin], [%following, %compare]
  %is_done = icmp eq i64 %axis, %rank
  br i1 %is_done, label %yes, label %compare
compare:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %found.at = getelementptr i64, ptr %strides, i64 %axis
  %dense.at = getelementptr i64, ptr %scratch, i64 %axis
  %size = load i64, ptr %size.at
  %found = load i64, ptr %found.at
  %dense = load i64, ptr %dense.at
  %is_moot = icmp eq i64 %size, 1
  %is_same = icmp eq i64 %found, %dense
  %fits = or i1 %is_moot, %is_same
  %following = add i64 %axis, 1
  br i1 %fits, label %next, label %no
yes:
  ret i32 1
no:
  ret i32 0
}

; It writes the strides of a row-major array, and gives its size in bytes.
define i64 @opforge_strides(i64 %rank, ptr %sizes, ptr %strides, i64 %item) {
begin:
  br label %next
next:
  %left = phi i64 [%rank, %begin], [%axis, %write]
  %stride = phi i64 [%item, %begin], [%wider, %write]
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %write
write:
  %axis = sub i64 %left, 1
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  store i64 %stride, ptr %stride.at
  %size = load i64, ptr %size.at
  %wider = mul i64 %stride, %size
  br label %next
done:
  ret i64 %stride
}

declare i64 @llvm.uadd.sat.i64(i64, i64)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
