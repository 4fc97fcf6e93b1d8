//! A run's losses as a picture.

use crate::{History, Point};

const WIDTH: f32 = 720.0;
const HEIGHT: f32 = 400.0;
/// The plot's edges.
const LEFT: f32 = 60.0;
const RIGHT: f32 = WIDTH - 24.0;
const TOP: f32 = 40.0;
const BOTTOM: f32 = HEIGHT - 48.0;
/// Longer runs are drawn as the means of this many stretches.
const MOST_POINTS: usize = 600;

/// Round numbers from zero to just past `highest`, as labels, and the last of them.
fn ticks(highest: f32, finest: f32) -> (Vec<String>, f32) {
    let rough = (highest / 6.0).max(finest);
    let decade = rough.log10().floor();
    let spacings = [1.0, 2.0, 5.0, 10.0].map(|multiple| multiple * 10f32.powf(decade));
    let spacing = spacings.into_iter().find(|&spacing| spacing >= rough).unwrap_or(rough);
    let (count, decimals) = ((highest / spacing).ceil().max(1.0), -decade.min(0.0) as usize);
    let labels = (0..=count as usize).map(|tick| format!("{:.decimals$}", tick as f32 * spacing));
    (labels.collect(), count * spacing)
}

/// Steps and losses, no more than the picture can show.
fn thinned(points: &[Point]) -> Vec<[f32; 2]> {
    let mean = |stretch: &[Point]| {
        let total: f32 = stretch.iter().map(|point| point.loss).sum();
        [stretch[stretch.len() - 1].step as f32, total / stretch.len() as f32]
    };
    points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).map(mean).collect()
}

impl History {
    /// The loss curves, as an SVG document.
    pub fn to_svg(&self) -> String {
        let (training, held_out) = (thinned(&self.training), thinned(&self.evaluation));
        let highest =
            |axis: usize| training.iter().chain(&held_out).map(|point| point[axis]).fold(0.0, f32::max);
        let ((steps, last_step), (losses, top_loss)) = (ticks(highest(0), 1.0), ticks(highest(1), 1e-4));
        let across = |share: f32| LEFT + share * (RIGHT - LEFT);
        let up = |share: f32| BOTTOM - share * (BOTTOM - TOP);
        let label = |x: f32, y: f32, anchor: &str, colour: &str, text: &str| {
            format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
        };

        let mut lines = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">"#
            ),
            r#"<title>Loss by step</title><rect width="100%" height="100%" fill="white"/>"#.into(),
            label(LEFT - 8.0, TOP - 18.0, "end", "#444", "loss"),
            label(across(0.5), HEIGHT - 10.0, "middle", "#444", "step"),
        ];
        for (index, text) in losses.iter().enumerate() {
            let y = up(index as f32 / (losses.len() - 1) as f32);
            lines.push(format!(r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##));
            lines.push(label(LEFT - 8.0, y + 4.0, "end", "#444", text));
        }
        for (index, text) in steps.iter().enumerate() {
            lines.push(label(
                across(index as f32 / (steps.len() - 1) as f32),
                BOTTOM + 18.0,
                "middle",
                "#444",
                text,
            ));
        }
        let curves = [("training", "#1f6fb2", &training, 0.3), ("held out", "#c8501e", &held_out, 0.7)];
        for (name, colour, points, place) in curves.into_iter().filter(|curve| !curve.2.is_empty()) {
            let corners = points.iter().map(|[step, loss]| [across(step / last_step), up(loss / top_loss)]);
            let list: Vec<_> = corners.clone().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
            lines.push(format!(
                r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#,
                list.join(" ")
            ));
            if points.len() <= 30 {
                lines.extend(
                    corners
                        .map(|[x, y]| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)),
                );
            }
            lines.push(label(across(place), TOP - 18.0, "middle", colour, name));
        }
        lines.join("\n") + "\n</svg>\n"
    }
}
