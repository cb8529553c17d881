//! The TOML file, whose keys become flags of `serve`.

use std::error::Error;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use process::read_text;
use toml::{Table, Value};

/// Parses the process's arguments. For `serve`, `--config` fills in what flags and variables leave open.
pub fn parse_arguments(cli: Command) -> Result<ArgMatches> {
    let matches = cli.clone().get_matches();
    let Some(given) = matches.subcommand_matches("serve") else { return Ok(matches) };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(matches) };
    let serve = cli.find_subcommand("serve").expect("it was just matched");
    let flags = flags_in(&read_text(path)?, serve, given).with_context(|| path.display().to_string())?;
    Ok(cli.get_matches_from(std::env::args_os().chain(flags.into_iter().map(Into::into))))
}

fn flags_in(text: &str, serve: &Command, given: &ArgMatches) -> Result<Vec<String>> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        // The parser's own report quotes the line, which may be a secret that does not belong here.
        let line =
            error.span().map_or(0, |span| text.bytes().take(span.start).filter(|&b| b == b'\n').count());
        anyhow!("line {} is not valid TOML: {}", line + 1, error.message())
    })?;
    let mut flags = Vec::new();
    for (key, value) in &table {
        let name = key.replace('_', "-");
        ensure!(name == *key || !table.contains_key(&name), "{name} is given twice");
        let arg = find_flag(serve, &name).with_context(|| {
            let known: Vec<_> = keys(serve).filter_map(Arg::get_long).collect();
            format!("unknown key {key:?}: the keys are {}", known.join(", "))
        })?;
        let flag = format!("--{name}={}", flag_value(value).with_context(|| key.clone())?);
        // Checked alone, so that the error can name the file and the key.
        if let Err(error) = Command::new("serve").arg(arg.clone()).try_get_matches_from(["serve", &flag]) {
            bail!(
                "{key} = {value}: {}",
                error.source().map_or(error.kind().to_string(), ToString::to_string)
            );
        }
        if matches!(given.value_source(arg.get_id().as_str()), None | Some(ValueSource::DefaultValue)) {
            flags.push(flag);
        }
    }
    Ok(flags)
}

fn keys(serve: &Command) -> impl Iterator<Item = &Arg> {
    serve.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "config")
}

fn find_flag<'a>(serve: &'a Command, name: &str) -> Option<&'a Arg> {
    keys(serve).find(|arg| arg.get_long() == Some(name))
}

fn flag_value(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Array(items) => Ok(items.iter().map(flag_value).collect::<Result<Vec<_>>>()?.join(",")),
        other => bail!("expected a string, a whole number or a list, not a {}", other.type_str()),
    }
}
