//! A sidecar's metrics, read back from their text.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Samples {
    /// By name, without the prefix.
    all: BTreeMap<String, Vec<Sample>>,
}

pub struct Sample {
    labels: Vec<(String, String)>,
    pub value: f64,
}

impl Samples {
    /// No label of portwise's has a quote or a backslash in its value.
    pub fn read(text: &str) -> Self {
        let mut samples = Self::default();
        for line in text
            .lines()
            .filter_map(|line| line.strip_prefix("portwise_"))
        {
            let Some((series, value)) = line.rsplit_once(' ') else {
                continue;
            };
            let Ok(value) = value.parse() else { continue };
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let pairs = labels
                .trim_end_matches("\"}")
                .split("\",")
                .filter_map(|pair| pair.split_once("=\""));
            let labels = pairs
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect();
            samples
                .all
                .entry(name.to_owned())
                .or_default()
                .push(Sample { labels, value });
        }
        samples
    }

    pub fn named(&self, name: &str) -> &[Sample] {
        self.all.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn value(&self, name: &str) -> Option<f64> {
        self.named(name).first().map(|sample| sample.value)
    }

    /// The label of the series of `name` that is set.
    pub fn chosen(&self, name: &str, label: &str) -> Option<&str> {
        self.named(name)
            .iter()
            .find(|sample| sample.value > 0.)
            .map(|sample| sample.label(label))
    }
}

impl Sample {
    pub fn label(&self, name: &str) -> &str {
        self.labels
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_be_empty_or_hold_spaces_and_commas() {
        let samples = Samples::read(
            "# HELP x\nportwise_a_total{b=\"c, d\",e=\"\"} 2\nportwise_f 0.5\nother 1\n",
        );
        let sample = &samples.named("a_total")[0];
        assert_eq!(
            (sample.label("b"), sample.label("e"), sample.value),
            ("c, d", "", 2.)
        );
        assert_eq!(samples.value("f"), Some(0.5));
    }
}
