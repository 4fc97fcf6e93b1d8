use std::path::Path;
use std::time::Duration;

use chaski_formats::HubSettings;

use crate::support::write;

/// The settings for these variables, with `home` as the folder of caches.
fn settings(home: impl AsRef<Path>, variables: &[(&str, &str)]) -> HubSettings {
    HubSettings::from_variables(|name| match variables.iter().find(|(key, _)| *key == name) {
        Some((_, value)) => Some(value.into()),
        None => (name == "XDG_CACHE_HOME").then(|| home.as_ref().into()),
    })
}

#[test]
fn the_most_particular_variable_places_the_cache() {
    let cache = |variables| settings("caches", variables).cache;
    assert_eq!(cache(&[("HF_HOME", "")]), Path::new("caches/huggingface/hub"));
    assert_eq!(cache(&[("HF_HOME", "hf")]), Path::new("hf/hub"));
    assert_eq!(cache(&[("HF_HOME", "hf"), ("HF_HUB_CACHE", "~/m")]), std::env::home_dir().unwrap().join("m"));
}

#[test]
fn the_token_comes_from_the_variable_or_else_the_file_and_is_never_shown() {
    let home = tempfile::tempdir().unwrap();
    assert_eq!(settings(&home, &[]).token, None);
    write(&home, "huggingface/token", "\u{feff}saved\r\n");
    assert_eq!(settings(&home, &[("HF_TOKEN", "")]).token.as_deref(), Some("saved"));
    assert_eq!(settings(&home, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token, None);
    let given = settings(&home, &[("HF_TOKEN", "given-token\n")]);
    assert_eq!(given.token.as_deref(), Some("given-token"));
    assert!(!format!("{given:?}").contains("given-token"));
}

#[test]
fn flags_and_timeouts_take_any_text() {
    for (text, offline) in [("1", true), ("TRUE", true), ("on", true), ("0", false), ("false", false)] {
        assert_eq!(settings("caches", &[("HF_HUB_OFFLINE", text)]).offline, offline);
        assert_eq!(settings("caches", &[("TRANSFORMERS_OFFLINE", text)]).offline, offline);
    }
    let seconds = Duration::from_secs_f64;
    for (text, timeout) in [
        ("2.5", seconds(2.5)),
        ("1e99", Duration::MAX),
        ("-1", seconds(10.0)),
        ("nan", seconds(10.0)),
        ("soon", seconds(10.0)),
    ] {
        let settings =
            settings("caches", &[("HF_HUB_ETAG_TIMEOUT", text), ("HF_HUB_DOWNLOAD_TIMEOUT", text)]);
        assert_eq!((settings.listing_timeout, settings.download_timeout), (timeout, timeout));
    }
}
