use crate::{Address, Cno, Endpoint, Evd, Request, Result, Zone};
use dat_api::*;
use std::time::Duration;

/// How many receives, and how many requests, an endpoint with no attributes takes.
const DEFAULT_DEPTH: DAT_COUNT = 16;

/// An endpoint with three EVDs of its own.
pub struct Link {
    pub endpoint: Endpoint,
    pub receives: Evd,
    pub requests: Evd,
    pub connection: Evd,
}

impl Link {
    pub fn new(zone: &Zone, attributes: Option<&DAT_EP_ATTR>) -> Result<Self> {
        Self::with_cno(zone, attributes, None)
    }

    /// Both kinds of completion wake `cno`.
    pub fn with_cno(zone: &Zone, attributes: Option<&DAT_EP_ATTR>, cno: Option<&Cno>) -> Result<Self> {
        let depths = attributes.map_or([DEFAULT_DEPTH; 2], |given| [given.max_recv_dtos, given.max_request_dtos]);
        let evd = |depth: DAT_COUNT, flags| zone.adapter.evd_with(depth.max(1) as usize, flags, cno);
        let receives = evd(depths[0], DAT_EVD_DTO_FLAG)?;
        let requests = evd(depths[1], DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG)?;
        let connection = zone.adapter.evd(16, DAT_EVD_CONNECTION_FLAG)?;
        let endpoint = zone.endpoint([Some(&receives), Some(&requests), Some(&connection)], attributes, None)?;
        Ok(Self { endpoint, receives, requests, connection })
    }

    /// Connects, and returns the private data of the answer.
    pub fn connect(&self, to: &Address, qualifier: DAT_CONN_QUAL, data: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.endpoint.connect(to, qualifier, data, timeout)?;
        // The provider's own timeout comes first, and says more.
        let event = self.connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED, timeout.saturating_mul(2))?;
        Ok(event.private_data)
    }

    /// Accepts, and waits until the connection is made.
    pub fn accept(&self, request: Request, data: &[u8], timeout: Duration) -> Result<()> {
        request.accept(&self.endpoint, data)?;
        self.connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED, timeout).map(drop)
    }

    /// Disconnects gracefully, unless the peer already has, and waits for the end.
    pub fn disconnect(&self, timeout: Duration) -> Result<()> {
        self.endpoint.disconnect(DAT_CLOSE_GRACEFUL_FLAG)?;
        self.connection.expect(DAT_CONNECTION_EVENT_DISCONNECTED, timeout).map(drop)
    }
}
