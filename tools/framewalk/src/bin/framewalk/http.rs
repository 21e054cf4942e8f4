// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The HTTP client, for debuginfod and Pyroscope.

use std::{sync::Arc, time::Duration};
use ureq::{
    config::ConfigBuilder,
    tls::{Certificate, RootCerts, TlsConfig},
    typestate::AgentScope,
};

/// With `may_use_tls`, it trusts the machine's authorities, or those that `SSL_CERT_FILE` has.
pub fn client(may_use_tls: bool) -> ConfigBuilder<AgentScope> {
    let found = may_use_tls.then(rustls_native_certs::load_native_certs);
    let roots = found.iter().flat_map(|found| &found.certs);
    let roots = roots.map(|root| Certificate::from_der(root).to_owned());
    #[allow(
        deprecated,
        reason = "the one with post-quantum key exchange takes minutes to build"
    )]
    let ciphers = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(ciphers.into());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("framewalk/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(Duration::from_secs(10)))
        .timeout_connect(Some(Duration::from_secs(10)))
}
