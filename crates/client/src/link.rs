//! A connection to one node, with local reads.

use std::io;
use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisResult, Value, from_redis_value};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::Options;
use crate::directory::Node;
use crate::request::Request;

pub(crate) struct Link {
    pub address: String,
    /// All nodes, as this one knew them when it was greeted.
    pub nodes: Vec<Node>,
    connection: MultiplexedConnection,
    driver: JoinHandle<()>,
}

impl Link {
    /// Resolves the name anew, and tries each of its addresses: any may be stale, and lead nowhere or to another cluster.
    pub async fn open(address: &str, options: &Options, token: Option<&str>) -> RedisResult<Self> {
        let resolved =
            timeout(options.connect_timeout, lookup_host(address)).await.map_err(io::Error::from)??;
        let mut failure = io::Error::other("the name has no address").into();
        for at in resolved {
            let attempt = async {
                let greeted = timeout(options.connect_timeout, Self::greet(address, at, options)).await;
                let mut link = greeted.map_err(io::Error::from)??;
                link.reach(token).await.map(|()| link)
            };
            match attempt.await {
                Ok(link) => return Ok(link),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn greet(address: &str, at: SocketAddr, options: &Options) -> RedisResult<Self> {
        let stream = TcpStream::connect(at).await?;
        stream.set_nodelay(true)?;
        let mut login = RedisConnectionInfo::default().set_db(options.db);
        if let Some(password) = &options.password {
            login = login.set_password(password);
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(options.response_timeout));
        let (connection, driver) = MultiplexedConnection::new_with_config(&login, stream, config).await?;
        let mut link =
            Self { address: address.to_owned(), nodes: Vec::new(), connection, driver: tokio::spawn(driver) };
        let (nodes,) =
            redis::pipe().cmd("READONLY").ignore().cmd("RL.NODES").query_async(&mut link.connection).await?;
        link.nodes = parse_nodes(nodes);
        Ok(link)
    }

    /// Asks for the nodes again, beside any other use of the link.
    pub fn current_nodes(&self) -> impl Future<Output = RedisResult<Vec<Node>>> + use<> {
        let mut connection = self.connection.clone();
        async move { redis::cmd("RL.NODES").query_async(&mut connection).await.map(parse_nodes) }
    }

    pub async fn token(&mut self) -> RedisResult<String> {
        redis::cmd("RL.TOKEN").query_async(&mut self.connection).await
    }

    /// Fails unless the node's copy comes to be as new as `token`.
    pub async fn reach(&mut self, token: Option<&str>) -> RedisResult<()> {
        let Some(token) = token else { return Ok(()) };
        redis::cmd("RL.AFTER").arg(token).exec_async(&mut self.connection).await
    }

    /// Whether the node has hung up. Knowing that before a write is sent keeps its outcome known.
    pub fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    /// Returns the replies, error replies among them, and the token that covers them.
    pub async fn exchange(&mut self, request: &Request) -> RedisResult<(Vec<Value>, String)> {
        let mut replies =
            self.connection.send_packed_commands(&request.pipeline, 0, request.pipeline.len()).await?;
        let token = from_redis_value(replies.pop().unwrap_or(Value::Nil).extract_error()?)?;
        Ok((replies, token))
    }

    pub async fn only_reads(&mut self, request: &Request) -> RedisResult<bool> {
        let names = request.doubtful_names();
        if names.is_empty() {
            return Ok(true);
        }
        let descriptions: Vec<Vec<Value>> =
            redis::cmd("COMMAND").arg("INFO").arg(names).query_async(&mut self.connection).await?;
        let flags =
            |description: Vec<Value>| from_redis_value::<Vec<String>>(description.into_iter().nth(2)?).ok();
        Ok(descriptions
            .into_iter()
            .map(flags)
            .all(|flags| flags.is_some_and(|flags| flags.contains(&"readonly".into()))))
    }
}

fn parse_nodes(nodes: Vec<(String, String, String)>) -> Vec<Node> {
    nodes.into_iter().map(|(address, site, role)| Node { address, site, votes: role == "voter" }).collect()
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
