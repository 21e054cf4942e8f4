// SPDX-License-Identifier: GPL-2.0

//! An HTTP server on the loopback address, which stands in for debuginfod and Pyroscope.

use crate::Skip;
use anyhow::{Context, Result};
use framewalk_testing::shell;
use rustls::{
    pki_types::{pem::PemObject, CertificateDer, PrivateKeyDer},
    ServerConfig, ServerConnection, StreamOwned,
};
use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    time::Instant,
};

#[derive(Clone)]
pub struct Request {
    pub time: Instant,
    pub method: String,
    pub target: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    /// That of the answer.
    pub status: u16,
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// Makes a certificate for the loopback address, and leaves it in `server.pem`.
pub fn tls() -> Result<Arc<ServerConfig>> {
    shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj \
            /CN=test -keyout key.pem \
        -out server.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    )?;
    let chain = vec![CertificateDer::from_pem_file("server.pem")?];
    let key = PrivateKeyDer::from_pem_file("key.pem")?;
    #[allow(deprecated, reason = "it is the one that the command has")]
    let ciphers = rustls::crypto::ring::default_provider();
    Ok(ServerConfig::builder_with_provider(ciphers.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?
        .into())
}

fn read(stream: impl Read) -> Result<Request> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let mut first = lines
        .first()
        .context("no request")?
        .split(' ')
        .map(String::from);
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(Ok(0), |it| it.parse())?
    ];
    reader.read_exact(&mut body)?;
    Ok(Request {
        time: Instant::now(),
        method: first.next().unwrap_or_default(),
        target: first.next().unwrap_or_default(),
        headers,
        body,
        status: 0,
    })
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Server {
    /// `answer` gives a status and a body. With the status 0, the connection is just closed.
    pub fn start(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> (u16, Vec<u8>) + Send + 'static,
    ) -> Result<Self> {
        if !std::fs::exists("/proc/net/tcp")? {
            return Err(Skip("CONFIG_INET").into());
        }
        shell("busybox ip link set lo up")?;
        let (listener, requests) = (
            TcpListener::bind("127.0.0.1:0")?,
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (url, log) = (
            format!("{scheme}://{}", listener.local_addr()?),
            requests.clone(),
        );
        let serve = move |socket: TcpStream| -> Result<()> {
            let mut stream: Box<dyn Stream> = match &tls {
                Some(tls) => Box::new(StreamOwned::new(
                    ServerConnection::new(tls.clone())?,
                    socket,
                )),
                None => Box::new(socket),
            };
            let request = read(&mut stream)?;
            let (status, body) = answer(&request);
            log.lock().unwrap().push(Request { status, ..request });
            if status != 0 {
                let head = format!(
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.as_bytes(), &body].concat())?;
            }
            Ok(stream.flush()?)
        };
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|socket| drop(serve(socket)))
        });
        Ok(Self { url, requests })
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
