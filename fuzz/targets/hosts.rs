#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| softhca_fuzz::hosts::run(bytes));
