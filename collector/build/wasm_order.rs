//! Puts like functions of a WebAssembly module side by side, where gzip can see that they are alike.
//! That takes a tenth off the page's download.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::Result;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, FunctionBody, FunctionSectionReader, Parser, Payload,
    TypeRef,
};

const RUN_BYTES: usize = 5;
/// A run that so many functions have tells nothing.
const COMMON: usize = 300;
/// About half of the distance that gzip looks back.
const MEMORY_BYTES: f32 = 20_000.0;

pub fn reordered(wasm: &[u8]) -> Result<Vec<u8>> {
    let (mut imported, mut bodies) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body),
            _ => {}
        }
    }
    let order = by_likeness(&bodies);
    let mut indices: Vec<u32> = (0..imported + order.len() as u32).collect();
    for (new, &old) in (imported..).zip(&order) {
        indices[imported as usize + old] = new;
    }
    let mut module = Module::new();
    Renumbering { order, indices }.parse_core_module(&mut module, Parser::new(0), wasm)?;
    let wasm = module.finish();
    wasmparser::validate(&wasm)?;
    Ok(wasm)
}

/// Each function is followed by the one that shares most runs of bytes with those just before it.
fn by_likeness(bodies: &[FunctionBody]) -> Vec<usize> {
    let mut holders = HashMap::<&[u8], Vec<usize>>::new();
    let mut runs = vec![Vec::new(); bodies.len()];
    for (function, body) in bodies.iter().enumerate() {
        for run in body.as_bytes().windows(RUN_BYTES) {
            let holders = holders.entry(run).or_default();
            if holders.last() != Some(&function) {
                holders.push(function);
                runs[function].push(run);
            }
        }
    }
    let weights: Vec<f32> = runs.iter().map(|runs| (runs.len() as f32 + 1.0).sqrt()).collect();
    let (mut order, mut scores) = (Vec::new(), vec![0.0_f32; bodies.len()]);
    let mut left: Vec<usize> = (0..bodies.len()).collect();
    while !left.is_empty() {
        let mut best = 0;
        for at in 1..left.len() {
            best = if scores[left[at]] > scores[left[best]] { at } else { best };
        }
        let next = left.swap_remove(best);
        order.push(next);
        let fade = (-(bodies[next].as_bytes().len() as f32) / MEMORY_BYTES).exp();
        for &function in &left {
            scores[function] = (scores[function] * fade).max(f32::EPSILON);
        }
        for sharers in runs[next].iter().map(|run| &holders[run]).filter(|it| it.len() < COMMON) {
            for &function in sharers {
                scores[function] += 1.0 / (weights[function] * sharers.len() as f32);
            }
        }
    }
    order
}

struct Renumbering {
    /// The old positions of the module's own functions, in their new order.
    order: Vec<usize>,
    /// By old index.
    indices: Vec<u32>,
}

impl Reencode for Renumbering {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.indices[old as usize])
    }

    fn parse_function_section(
        &mut self,
        functions: &mut FunctionSection,
        section: FunctionSectionReader,
    ) -> Result<(), Error> {
        let types = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order.iter().for_each(|&old| _ = functions.function(types[old]));
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: CodeSectionReader,
    ) -> Result<(), Error> {
        let bodies = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        let order = self.order.clone();
        order.into_iter().try_for_each(|old| self.parse_function_body(code, bodies[old].clone()))
    }

    /// They might hold old indices, and no browser needs them.
    fn parse_custom_section(
        &mut self,
        _: &mut Module,
        _: CustomSectionReader,
    ) -> Result<(), Error> {
        Ok(())
    }
}
