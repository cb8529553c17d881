//! The flags that all commands share: which node to call, as whom, and how to answer.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use process::secrets::PASSWORD;
use process::{read_text, terminal};
use serde::Serialize;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts};

use crate::client::Client;
use crate::render::escaped;

#[derive(Args)]
pub struct Options {
    /// Any node's HTTP port
    #[arg(
        long,
        global = true,
        env = "RINGLEADER_API",
        value_name = "URL",
        default_value = "http://127.0.0.1:8379"
    )]
    #[arg(hide_env_values = true)]
    api: String,
    /// PEM certificates to trust for an https:// API [default: the public authorities]
    #[arg(long, global = true, env = "RINGLEADER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Whose password it is [default: the default user's]
    #[arg(long, global = true, env = "RINGLEADER_USER", value_name = "NAME")]
    user: Option<String>,
    /// Holds the password, in place of RINGLEADER_PASSWORD
    #[arg(long, global = true, env = "RINGLEADER_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Don't ask for confirmation
    #[arg(long, short, global = true)]
    yes: bool,
    /// Stop waiting after this long, such as 30s [default: never]
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Option<Duration>,
}

impl Options {
    pub(crate) fn client(&self) -> Result<Client> {
        ensure!(!self.api.contains('@'), "--api takes no password: set {}", PASSWORD.sources());
        let url = if self.api.contains("://") { self.api.clone() } else { format!("http://{}", self.api) };
        let is_http = url.parse().is_ok_and(|uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")));
        ensure!(is_http, "--api must look like http://HOST:PORT or https://HOST:PORT, not {:?}", self.api);
        // Whoever names an authority expects the password to be encrypted.
        ensure!(
            self.ca.is_none() || !url.starts_with("http://"),
            "--ca needs an --api that starts with https://"
        );
        let (url, user) = (url.trim_end_matches('/').to_owned(), self.user.clone().unwrap_or_default());
        Ok(Client::as_user(url, user, PASSWORD.read(self.password_file.as_deref())?, self.roots()?))
    }

    fn roots(&self) -> Result<RootCerts> {
        let Some(path) = &self.ca else { return Ok(RootCerts::WebPki) };
        let parsed = transport::parse_certificates(&read_text(path)?);
        let parsed = parsed.with_context(|| format!("cannot use --ca {}", path.display()))?;
        Ok(parsed.iter().map(|der| Certificate::from_der(der).to_owned()).collect::<Vec<_>>().into())
    }

    /// For changes that lose no data, so a script is not stopped by the question.
    pub(crate) fn confirm(&self, question: &str) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        terminal::confirm(&escaped(question))
    }

    /// For steps that can lose data or can't be undone, which a script must ask for with `--yes`.
    pub(crate) fn confirm_risk(&self, risk: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let risk = escaped(risk);
        ensure!(io::stdin().is_terminal(), "{risk}. Nothing was changed: give --yes to go ahead");
        terminal::confirm(&format!("Warning: {risk}. Go ahead?"))
    }

    pub(crate) fn print(&self, result: &impl Serialize, text: &str) -> Result<()> {
        Ok(if self.json {
            terminal::print(&serde_json::to_string_pretty(result)?)
        } else {
            terminal::print(text)
        }?)
    }
}
