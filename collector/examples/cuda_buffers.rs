//! Buffers from the tracking allocator, passed to a cudarc kernel and to copies.
//!
//! With no GPU: `vramscope record --dry-run 1GiB --no-capture -- target/debug/examples/cuda_buffers`

use vramscope::allocator::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use vramscope::allocator::{Allocator, Settings};
use vramscope::tracking::{Options, Tracker};

const ADD_ONE: &str = "
.version 7.0
.target sm_50
.address_size 64
.visible .entry add_one(.param .u64 data) {
    .reg .u32 %index, %value;
    .reg .u64 %base, %address;
    ld.param.u64 %base, [data];
    mov.u32 %index, %tid.x;
    mad.wide.u32 %address, %index, 4, %base;
    ld.u32 %value, [%address];
    add.u32 %value, %value, 1;
    st.u32 [%address], %value;
    ret;
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // First, since cudarc panics where there is no driver.
    let allocator = Allocator::cuda(0, Settings::default())?;
    let tracker = Tracker::new(Options::default())?;
    tracker.watch(&allocator);

    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let add_one = context.load_module(ADD_ONE.into())?.load_function("add_one")?;

    let mut numbers = allocator.zeros::<u32>(&stream, 1024)?;
    stream.memcpy_htod(&[41; 1024], &mut numbers)?;
    let launch = LaunchConfig::for_num_elems(1024);
    // SAFETY: each of the 1,024 threads changes one element.
    unsafe { stream.launch_builder(&add_one).arg(&mut numbers).launch(launch) }?;
    println!("The first number is {}.", stream.clone_dtoh(&numbers)?[0]);
    print!("{}", tracker.report()?.to_text());
    Ok(())
}
