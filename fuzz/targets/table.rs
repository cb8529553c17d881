#![no_main]
use ringleader_fuzz::table::TARGET;
libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(), |input| TARGET.run(input));
