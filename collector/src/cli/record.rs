//! `vramscope record`: runs a program with the recorder inside it.

mod summary;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, bail};
use vramscope_shared::units::parse_size;

use super::output;
use crate::dry_run::{Card, DryRun, MAX_GPUS};
use crate::launch::{self, Request};
use crate::recorder::{LogLevel, check_output};

const EXAMPLES: &str = "\
Examples:
  vramscope record -- python train.py
  vramscope record -o big.vram --min-size 1MiB -- python -m my_package.train --epochs 1
  vramscope record --log peaks -- python train.py
  vramscope record --dry-run rtx4090 -- python train.py";

const DRY_RUN: &str = "Dry run";

/// Run a Python program, unchanged, and record its memory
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
    /// Only run the program on the simulated GPU, and record nothing
    #[arg(long, requires = "dry_run", help_heading = DRY_RUN)]
    no_capture: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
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
    };
    let outcome = launch::run(program, arguments, &request, dry_run.as_ref())?;
    if outcome.captures.is_empty() {
        if let Some((python, error)) = outcome.missing_package {
            bail!(
                "{python} cannot import the vramscope package ({error}); install it there from \
                 vramscope's source folder or wheel: {python} -m pip install FOLDER_OR_WHEEL"
            );
        }
        // Status 2 is how the program's side refuses a dry run, after saying why.
        if args.no_capture || (dry_run.is_some() && outcome.status == 2) {
            return Ok(outcome.status);
        }
        output::message(
            "nothing was recorded: the command started no Python that imported torch, or started \
             it with -I, -E or -S",
        );
    }
    summary::conclude(&request.output, &outcome.captures, outcome.status);
    Ok(outcome.status)
}
