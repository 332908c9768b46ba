//! Subscriptions to notices, by which a storage daemon, for one, hears of new targets.

use std::time::Instant;

use softhca_wire::Gid;
use softhca_wire::mad::{
    self, Class, Datagram, InformInfo, MadHeader, Method, Notice, Report, SaAttribute, SaMad,
    Status,
};
use zerocopy::FromZeros;
use zerocopy::big_endian::U16;

use crate::PortNumber;
use crate::switch::Switch;

const SUBSCRIPTIONS_PER_PORT: usize = 32;

struct Subscription {
    port: PortNumber,
    /// Reports go where the answer to this went.
    request: Datagram,
    info: InformInfo,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    all: Vec<Subscription>,
    reports: u64,
}

impl Subscriptions {
    pub fn change(&mut self, port: PortNumber, request: &Datagram) -> Result<InformInfo, Status> {
        let asked: InformInfo = mad::read(&mad::read::<SaMad, _>(&request.mad).data);
        let info = InformInfo {
            subscribe: 0,
            queue_pair: 0.into(),
            ..asked
        };
        let before = self.all.len();
        self.all
            .retain(|old| (old.port, old.request.source, old.info) != (port, request.source, info));
        if asked.subscribe == 0 {
            return (self.all.len() < before)
                .then_some(asked)
                .ok_or(Status::InvalidRequest);
        }
        if self.all.iter().filter(|old| old.port == port).count() >= SUBSCRIPTIONS_PER_PORT {
            return Err(Status::NoResources);
        }
        let request = *request;
        self.all.push(Subscription {
            port,
            request,
            info,
        });
        Ok(asked)
    }

    pub fn forget(&mut self, port: PortNumber) {
        self.all.retain(|subscription| subscription.port != port);
    }

    /// A report is sent once: nothing between the switch and a port loses packets.
    pub fn report(&mut self, now: Instant, switch: &mut Switch, notice: &Notice) {
        let issuer = switch.tables.route(softhca_wire::Lid(notice.issuer.get()));
        let issuer_gid = issuer.map_or(Gid::default(), |port| switch.gid(port));
        let subject = notice.subject().unwrap_or(issuer_gid);
        let lid = switch.port_of(subject).and_then(|port| switch.lid(port));
        for Subscription { request, info, .. } in &self.all {
            let lids = info.first_lid.get()..=info.last_lid.max(info.first_lid).get();
            let concerned = match info.gid {
                gid if gid != [0; 16] => Gid(gid) == subject,
                _ => {
                    info.first_lid == U16::MAX_VALUE || lid.is_some_and(|lid| lids.contains(&lid.0))
                }
            };
            if concerned && info.generic != 0 && [U16::MAX_VALUE, notice.trap].contains(&info.trap)
            {
                self.reports += 1;
                let attribute = SaAttribute::Notice.into();
                let report = SaMad {
                    header: MadHeader::new(
                        Class::Administration,
                        Method::Report,
                        attribute,
                        self.reports,
                    ),
                    data: mad::padded(&Report {
                        notice: *notice,
                        issuer_gid: issuer_gid.0,
                    }),
                    ..SaMad::new_zeroed()
                };
                switch.send(now, &request.reply(mad::padded(&report)));
            }
        }
    }
}
