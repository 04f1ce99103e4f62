//! `vramscope record`: runs a program with the recorder inside it.

mod earlier;
mod summary;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use vramscope_shared::units::parse_size;

use super::output;
use crate::dry_run::{Card, DryRun, MAX_GPUS};
use crate::launch::{self, AllocatorRequest, Request};
use crate::recorder::{LogLevel, check_output};

const EXAMPLES: &str = "\
Examples:
  vramscope record -- python train.py
  vramscope record -o big.vram --min-size 1MiB -- python -m my_package.train --epochs 1
  vramscope record --log peaks -- python train.py
  vramscope record --dry-run rtx4090 -- python train.py
  vramscope record --allocator vmm --limit 8GiB -- python train.py";

const DRY_RUN: &str = "Dry run";
const ALLOCATOR: &str = "Allocator";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum AllocatorChoice {
    /// PyTorch's own, which is only watched
    Torch,
    /// vramscope's, which remaps free memory, and so fits more into the same card
    Vmm,
}

/// Run a Python program, unchanged, or one that embeds vramscope, and record its memory
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture to write
    #[arg(short, long, value_name = "FILE", default_value = "run.vram")]
    output: PathBuf,
    /// Count smaller allocations in every total, but do not list them
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = parse_size)]
    min_size: u64,
    /// Take no stacks; modules and tags are still recorded
    #[arg(long)]
    no_stacks: bool,
    /// Take at most N stacks a second; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "no_stacks")]
    max_stacks_per_s: u32,
    /// Print to standard error while the program runs
    #[arg(long, value_name = "WHAT", conflicts_with = "no_capture")]
    log: Option<LogLevel>,
    /// Print a peak each time it has grown by this much
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_size)]
    #[arg(requires = "log")]
    log_step: u64,
    /// Only run the program, with --dry-run or --allocator vmm, and record nothing
    #[arg(long)]
    no_capture: bool,
    /// The allocator that PyTorch takes its memory from
    #[arg(long, value_name = "NAME", default_value = "torch", help_heading = ALLOCATOR)]
    allocator: AllocatorChoice,
    /// Take at most this much of each device, as on a smaller card
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = ALLOCATOR)]
    limit: Option<u64>,
    /// Put what does not fit in host memory, rather than fail
    #[arg(long, help_heading = ALLOCATOR)]
    spill: bool,
    /// Run on a simulated GPU: a size such as 24GiB, or a card such as rtx4090, a100-80 or h100
    #[arg(long, value_name = "SIZE|GPU", help_heading = DRY_RUN)]
    dry_run: Option<Card>,
    /// Simulate N such GPUs [default: 1, or the world size up to 8]
    #[arg(long, value_name = "N", requires = "dry_run", help_heading = DRY_RUN)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_GPUS)))]
    gpus: Option<u32>,
    /// Run as one rank of a DDP or FSDP job of N processes
    #[arg(long, value_name = "N", requires = "dry_run", help_heading = DRY_RUN)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    world_size: Option<u32>,
    /// Set this much aside for the CUDA context [default: 0 for a size, an allowance for a card]
    #[arg(long, value_name = "SIZE", requires = "dry_run", help_heading = DRY_RUN)]
    #[arg(value_parser = parse_size)]
    overhead: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    fn allocator(&self) -> anyhow::Result<Option<AllocatorRequest>> {
        let Self { limit, spill, .. } = *self;
        if self.allocator == AllocatorChoice::Vmm {
            ensure!(limit != Some(0), "--limit must be more than 0 bytes");
            return Ok(Some(AllocatorRequest { limit, spill }));
        }
        ensure!(limit.is_none(), "--limit needs --allocator vmm");
        ensure!(!spill, "--spill needs --allocator vmm");
        let has_a_use = !self.no_capture || self.dry_run.is_some();
        ensure!(has_a_use, "--no-capture needs --dry-run or --allocator vmm");
        Ok(None)
    }
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let allocator = args.allocator()?;
    let may_refuse = allocator.is_some() || args.dry_run.is_some();
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    let dry_run = args
        .dry_run
        .map(|card| DryRun::new(card, args.overhead, args.gpus, args.world_size))
        .transpose()?;
    if !args.no_capture {
        check_output(&args.output)?;
    }
    let request = Request {
        output: std::path::absolute(&args.output)?,
        min_size: args.min_size,
        stacks: !args.no_stacks,
        max_stacks_per_s: args.max_stacks_per_s,
        log: args.log,
        log_step: args.log_step,
        capture: !args.no_capture,
        allocator,
    };
    let earlier = request.capture.then(|| earlier::Earlier::keep(&request.output)).flatten();
    let outcome = launch::run(program, arguments, &request, dry_run.as_ref())?;
    if outcome.captures.is_empty() {
        if let Some((python, error)) = outcome.missing_package {
            bail!(
                "{python} cannot import the vramscope package ({error}); install it there from \
                 vramscope's source folder or wheel: {python} -m pip install FOLDER_OR_WHEEL"
            );
        }
        // Status 2 is how the program's side refuses a dry run or the allocator, after saying why.
        if args.no_capture || (may_refuse && outcome.status == 2) {
            return Ok(outcome.status);
        }
        output::message(
            "nothing was recorded: the command started no Python that imported torch, or started \
             it with -I, -E or -S, and no program that calls vramscope from Rust or C",
        );
    }
    summary::conclude(&request.output, &outcome.captures, outcome.status, earlier);
    Ok(outcome.status)
}
