//! `vramscope fit`: the largest value, such as a batch size, with which a program fits its card.

mod answer;
mod program;
mod search;

use std::ffi::OsString;

use anyhow::ensure;
use vramscope_shared::analysis::{Forecast, Trial};
use vramscope_shared::cards::Card;
use vramscope_shared::units::format_bytes;

use self::answer::{Answer, CardAnswer};
use self::program::{PLACEHOLDER, Program};
use self::search::Search;
use super::output;
use super::simulation::{DRY_RUN, SimulationFlags};
use crate::dry_run::DryRun;

const EXAMPLES: &str = "\
Examples:
  vramscope fit -- python train.py --batch {}
  vramscope fit --dry-run rtx4090 --dry-run a100-80 -- python train.py --batch {}
  vramscope fit --dry-run 16GiB --min 512 --multiple-of 64 -- python draw.py --size={}";

/// The exit status where not even the least value fits.
const NOTHING_FITS: u8 = 1;

/// Find the largest batch size, length or resolution that fits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The least value to try
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    min: u32,
    /// The largest value to try
    #[arg(long, value_name = "N")]
    max: Option<u32>,
    /// Try only multiples of N
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    multiple_of: u32,
    /// End each run after N optimizer steps, or N turns of its loop if it has no optimizer
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Run on a simulated GPU: a size such as 24GiB, or a card such as rtx4090; may be repeated
    #[arg(long, value_name = "SIZE|GPU", num_args = 1.., help_heading = DRY_RUN)]
    dry_run: Vec<Card>,
    #[command(flatten)]
    simulation: SimulationFlags,
    /// The program and its arguments, in which {} stands for the value
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<u8> {
    let program = Program { command: &args.command, steps: args.steps };
    ensure!(
        program.takes_value(),
        "the command has no {PLACEHOLDER} for the value, as in `-- python train.py --batch {PLACEHOLDER}`"
    );
    let unit = u64::from(args.multiple_of);
    let least = u64::from(args.min).next_multiple_of(unit);
    let most = args.max.map(|most| u64::from(most) / unit * unit);
    ensure!(most.is_none_or(|most| least <= most), "no value lies between --min and --max");
    let dry_runs = args.dry_run.iter().map(|&card| args.simulation.dry_run(card).map(Some));
    let mut cards: Vec<Option<DryRun>> = dry_runs.collect::<anyhow::Result<_>>()?;
    if cards.is_empty() {
        cards.push(None);
    }

    // The sizes of the allocations are much the same on every card, so all share what was learnt.
    let mut trials = Vec::new();
    let answers = cards.iter().map(|card| {
        search_on(&program, card.as_ref(), Search::new(least, most, unit), &mut trials)
    });
    let answer = Answer::new(answers.collect::<anyhow::Result<_>>()?);
    let text = if args.format == Format::Json { answer.to_json()? } else { answer.to_text() };
    output::print(text.as_bytes())?;
    Ok(if answer.cards.iter().all(|card| card.largest.is_some()) { 0 } else { NOTHING_FITS })
}

fn search_on(
    program: &Program,
    dry_run: Option<&DryRun>,
    mut search: Search,
    trials: &mut Vec<Trial>,
) -> anyhow::Result<CardAnswer> {
    let simulation = dry_run.map(DryRun::simulation);
    let mut room = simulation.as_ref().map(|card| card.capacity_bytes - card.overhead_bytes);
    let card =
        simulation.map(|card| card.card.unwrap_or_else(|| format_bytes(card.capacity_bytes)));
    let mut answer = CardAnswer { card, is_simulated: dry_run.is_some(), ..CardAnswer::default() };
    let mut values_loaded = 0;
    loop {
        let forecast = Forecast::new(trials);
        let guess = forecast.as_ref().zip(room).map(|(forecast, room)| {
            move |least, most, unit| forecast.largest(least, most, unit, room)
        });
        let next = search.next(guess)?;
        let forecast = forecast.filter(|forecast| forecast.is_measured);
        let is_untried = |value: &u64| answer.runs.iter().all(|run| run.value != *value);
        // It takes two whole runs to tell the fixed bytes from the others.
        let second = search.below_fitting().filter(|value| forecast.is_none() && is_untried(value));
        let Some(value) = next.or(second) else {
            return Ok(answer.conclude(&search, forecast.as_ref()));
        };
        let on = answer.card.as_deref().map(|card| format!(" on {card}")).unwrap_or_default();
        output::message(&format!("run {}: trying {value}{on}", answer.runs.len() + 1));
        let outcome = program.run(value, dry_run)?;
        if outcome.run.fits {
            let was_loaded = outcome.batch_sizes.contains(&value);
            // One match may be chance, as where a length of 2 meets a fixed batch of 2.
            ensure!(
                was_loaded || values_loaded < 2,
                "at {value} the program loaded no batch of that size, so its data has too few samples to fill the card; give it more, or set --max"
            );
            values_loaded += u32::from(was_loaded);
        }
        ensure!(
            !trials.iter().any(|earlier| earlier.is_repeated_by(&outcome.trial)),
            "the memory does not grow with the value, as far as {value}; is {PLACEHOLDER} in the right place, and is there enough data? --max sets a bound"
        );
        output::message(&outcome.run.sentence());
        if next.is_some() {
            search.note(value, outcome.run.fits);
        }
        if search.fitting == Some(value) {
            answer.doubts = outcome.doubts;
        }
        room = outcome.trial.room_bytes.or(room);
        answer.card = answer.card.or(outcome.card);
        answer.runs.push(outcome.run);
        trials.push(outcome.trial);
    }
}
