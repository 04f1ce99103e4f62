//! A canvas at the screen's own resolution, drawn on in CSS pixels and the style sheet's colours.

use leptos::prelude::window;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{CanvasRenderingContext2d, CssStyleDeclaration, HtmlCanvasElement};

pub struct Pen {
    pub context: CanvasRenderingContext2d,
    style: CssStyleDeclaration,
    /// Device pixels to a CSS pixel.
    ratio: f64,
}

impl Pen {
    /// Clears `canvas`, whose size in the page is `width` by `height`.
    pub fn new(canvas: &HtmlCanvasElement, (width, height): (f64, f64)) -> Option<Self> {
        let ratio = window().device_pixel_ratio();
        canvas.set_width((width * ratio).round() as u32);
        canvas.set_height((height * ratio).round() as u32);
        let context: CanvasRenderingContext2d = canvas.get_context("2d").ok()??.unchecked_into();
        context.scale(ratio, ratio).ok()?;
        context.set_text_baseline("middle");
        context.set_line_join("round");
        let pen = Self { context, style: window().get_computed_style(canvas).ok()??, ratio };
        pen.font(400);
        Some(pen)
    }

    pub fn font(&self, weight: u32) {
        self.context.set_font(&format!("{weight} 11px {}", self.variable("--sans")));
    }

    /// Draws from here on in the colour of a CSS variable.
    pub fn colour(&self, variable: &str, opacity: f64) {
        let colour = self.variable(variable);
        self.context.set_fill_style_str(&colour);
        self.context.set_stroke_style_str(&colour);
        self.context.set_global_alpha(opacity);
    }

    /// Fills whole device pixels, at least one each way, so that edges are sharp.
    pub fn rectangle(&self, (left, top): (f64, f64), (right, bottom): (f64, f64)) {
        let length = |from: f64, to: f64| (self.snap(to) - self.snap(from)).max(1.0 / self.ratio);
        self.context.fill_rect(
            self.snap(left),
            self.snap(top),
            length(left, right),
            length(top, bottom),
        );
    }

    /// The nearest edge of a device pixel.
    pub fn snap(&self, position: f64) -> f64 {
        (position * self.ratio).round() / self.ratio
    }

    /// Strokes the current path. No `dashes` make a solid line.
    pub fn stroke(&self, width: f64, dashes: &[f64]) {
        let dashes: js_sys::Array = dashes.iter().copied().map(JsValue::from).collect();
        // Only a negative length is refused.
        let _ = self.context.set_line_dash(&dashes);
        self.context.set_line_width(width);
        self.context.stroke();
    }

    pub fn dot(&self, (x, y): (f64, f64), radius: f64) {
        self.context.begin_path();
        // Only a negative radius is refused.
        let _ = self.context.arc(x, y, radius, 0.0, std::f64::consts::TAU);
        self.context.fill();
    }

    /// `left` is where the text begins, and `middle` halfway up it.
    pub fn text(&self, text: &str, (left, middle): (f64, f64)) {
        // It has no way to fail.
        let _ = self.context.fill_text(text, left, middle);
    }

    pub fn width_of(&self, text: &str) -> f64 {
        self.context.measure_text(text).map_or(0.0, |metrics| metrics.width())
    }

    fn variable(&self, name: &str) -> String {
        self.style.get_property_value(name).unwrap_or_default()
    }
}
