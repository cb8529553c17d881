//! The nodes that a client knows, and the order in which it tries them.

use redis::{ErrorKind, RedisResult};

use crate::Options;
use crate::link::Link;

#[derive(Clone)]
pub(crate) struct Node {
    pub address: String,
    pub site: String,
    pub votes: bool,
}

#[derive(Clone)]
pub(crate) struct Directory {
    pub options: Options,
    nodes: Vec<Node>,
    /// The node that failed last.
    suspect: Option<String>,
    /// Stands in until the client has a token, because only a node of the same cluster accepts it.
    first_token: Option<String>,
}

impl Directory {
    pub async fn discover(options: Options) -> RedisResult<Self> {
        let mut link = open_first(&options.seeds, &options, None).await?;
        // A node that is in no cluster yet has none.
        let first_token = link.token().await.ok();
        Ok(Self { options, nodes: link.nodes.clone(), suspect: None, first_token })
    }

    pub fn is_home(&self, address: &str) -> bool {
        self.nodes.iter().any(|node| node.address == address && node.site == self.options.site)
    }

    pub fn demote(&mut self, address: &str) {
        self.suspect = Some(address.to_owned());
    }

    /// Tries the own site, then the voters, then all others, and last the seeds and the node that just failed.
    pub async fn open_best(&mut self, token: Option<&str>) -> RedisResult<Link> {
        fastrand::shuffle(&mut self.nodes);
        self.nodes.sort_by_key(|node| (node.site != self.options.site, !node.votes));
        let mut addresses: Vec<_> = self.nodes.iter().map(|node| node.address.clone()).collect();
        let is_unlisted = |seed: &&String| self.nodes.iter().all(|node| node.address != **seed);
        addresses.extend(self.options.seeds.iter().filter(is_unlisted).cloned());
        addresses.sort_by_key(|address| self.suspect.as_ref() == Some(address));
        let link = open_first(&addresses, &self.options, token.or(self.first_token.as_deref())).await?;
        self.learn_from(&link);
        Ok(link)
    }

    pub fn learn_from(&mut self, link: &Link) {
        self.nodes.clone_from(&link.nodes);
    }

    /// Waits for the return interval, then tries each node of the own site once. They may be back at other
    /// addresses, so `current_nodes` is asked first.
    pub async fn open_home(
        self,
        current_nodes: impl Future<Output = RedisResult<Vec<Node>>>,
        token: Option<String>,
    ) -> Option<Link> {
        tokio::time::sleep(self.options.return_interval).await;
        let nodes = current_nodes.await.unwrap_or(self.nodes);
        let at_home = nodes.into_iter().filter(|node| node.site == self.options.site);
        let mut addresses: Vec<_> = at_home.map(|node| node.address).collect();
        fastrand::shuffle(&mut addresses);
        open_first(&addresses, &self.options, token.or(self.first_token).as_deref()).await.ok()
    }
}

async fn open_first(addresses: &[String], options: &Options, token: Option<&str>) -> RedisResult<Link> {
    let mut failures = Vec::new();
    for address in addresses {
        match Link::open(address, options, token).await {
            Ok(link) => return Ok(link),
            Err(error) => failures.push(format!("{address}: {error}")),
        }
    }
    Err((ErrorKind::Io, "no node can be used", failures.join("; ")).into())
}
