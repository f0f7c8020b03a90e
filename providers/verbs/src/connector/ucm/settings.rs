//! ucm's share of the settings.

use std::time::Duration;

use dapl_cm::ucm::Config;
use dat_api::settings::{self, Setting};

use super::mailbox::Sizes;

pub struct Settings {
    pub protocol: Config,
    pub sizes: Sizes,
    /// The least time between timer checks. Timers are exact unless the user asks for this.
    pub tick: Duration,
}

impl Settings {
    pub fn read() -> Self {
        let product = || settings::NETWORK_NODES.value() * settings::NETWORK_PPN.value();
        let large = settings::NETWORK_PROCESS_NUM.given().unwrap_or_else(product) > settings::NETWORK_TRESHOLD.value();
        let scaled =
            |setting: &Setting, when_large| setting.given().or(large.then_some(when_large)).unwrap_or(setting.value());
        let queue = scaled(&settings::UCM_QP_SIZE, 5000);
        let protocol = Config {
            request_wait: Duration::from_millis(scaled(&settings::UCM_REP_TIME, 16_000)),
            reply_wait: Duration::from_millis(scaled(&settings::UCM_RTU_TIME, 16_000)),
            disconnect_wait: Duration::from_millis(scaled(&settings::UCM_DREP_TIME, 400)),
            sends: settings::UCM_RETRY.value() as u32,
            sends_to_ours: settings::UCM_RETRY.given().map_or(Config::default().sends_to_ours, |sends| sends as u32),
            disconnect_resends: settings::UCM_DREQ_RETRY.given().map(|resends| resends as u32),
            time_wait: Duration::from_millis(settings::UCM_WAIT_TIME.value()),
            keepalive: Some(Duration::from_millis(settings::UCM_KEEPALIVE_MS.value())).filter(|time| !time.is_zero()),
            // Our own requests' replies must leave most of the receive queue to other peers.
            window: queue as usize / 4,
            max_links: 1 << settings::UCM_ARRAY_BITS.value(),
        };
        let completions = scaled(&settings::UCM_CQ_SIZE, 5000) as u32;
        Self {
            sizes: Sizes { queue: queue as u32, completions, burst: scaled(&settings::UCM_TX_BURST, 100) },
            tick: Duration::from_millis(settings::UCM_TIMER.given().unwrap_or(0)),
            protocol,
        }
    }
}
