;; Exports `batch-transform` for a transform in Python, and passes each call on to `batch-bytes` of bytes.wit.
;;
;; componentize-py converts a list of numbers one at a time, which costs more than all the rest of a record that is
;; kept. It copies bytes at once. In memory the two differ only in their lengths, which this library converts.
;;
;; adapter.wasm is this file, assembled. A test in tests/transforms/languages.rs compares them.
(module
  (@dylink.0 (mem-info))
  (import "env" "memory" (memory 0))
  (import "env" "sdk:python/batch-bytes#configure" (func $configure (param i32 i32) (result i32)))
  (import "env" "cabi_post_sdk:python/batch-bytes#configure" (func $after_configure (param i32)))
  (import "env" "sdk:python/batch-bytes#apply"
    (func $apply (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
  (import "env" "cabi_post_sdk:python/batch-bytes#apply" (func $after_apply (param i32)))
  (import "env" "cabi_realloc" (func $allocate (param i32 i32 i32 i32) (result i32)))

  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
    (call $allocate (local.get 0) (local.get 1) (local.get 2) (local.get 3)))

  (func (export "headrace:plugin/batch-transform@1.0.0#configure") (param i32 i32) (result i32)
    (call $configure (local.get 0) (local.get 1)))

  (func (export "cabi_post_headrace:plugin/batch-transform@1.0.0#configure") (param i32)
    (call $after_configure (local.get 0)))

  ;; A list is an address and a length. The results are three lists, at the address that is returned.
  (func (export "headrace:plugin/batch-transform@1.0.0#apply")
    (param $topics i32) (param $topic_count i32)
    (param $shapes i32) (param $shape_count i32)
    (param $offsets i32) (param $offset_count i32)
    (param $timestamps i32) (param $timestamp_count i32)
    (param $data i32) (param $size i32)
    (result i32)
    (local $results i32)
    (local.set $results
      (call $apply
        (local.get $topics) (local.get $topic_count)
        (local.get $shapes) (i32.mul (local.get $shape_count) (i32.const 4))
        (local.get $offsets) (i32.mul (local.get $offset_count) (i32.const 8))
        (local.get $timestamps) (i32.mul (local.get $timestamp_count) (i32.const 8))
        (local.get $data) (local.get $size)))
    (i32.store offset=4 (local.get $results) (i32.div_u (i32.load offset=4 (local.get $results)) (i32.const 4)))
    (i32.store offset=12 (local.get $results) (i32.div_u (i32.load offset=12 (local.get $results)) (i32.const 8)))
    (local.get $results))

  ;; The results are freed with the lengths that they were made with.
  (func (export "cabi_post_headrace:plugin/batch-transform@1.0.0#apply") (param $results i32)
    (i32.store offset=4 (local.get $results) (i32.mul (i32.load offset=4 (local.get $results)) (i32.const 4)))
    (i32.store offset=12 (local.get $results) (i32.mul (i32.load offset=12 (local.get $results)) (i32.const 8)))
    (call $after_apply (local.get $results))))
