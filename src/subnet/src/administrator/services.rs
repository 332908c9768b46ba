//! The services that ports advertise.

use std::time::{Duration, Instant};

use softhca_wire::Gid;
use softhca_wire::mad::{self, Record, SaMad, ServiceRecord, Status};
use zerocopy::FromZeros;

use super::transfers::Table;
use crate::PortNumber;
use crate::switch::Switch;

const SERVICES_PER_PORT: usize = 64;

struct Service {
    port: PortNumber,
    record: ServiceRecord,
    expires: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Services(Vec<Service>);

impl Services {
    /// Registers a service of the port's own, or renews it.
    pub fn add(
        &mut self,
        now: Instant,
        switch: &Switch,
        port: PortNumber,
        request: &SaMad,
    ) -> Result<ServiceRecord, Status> {
        let mut record: ServiceRecord = mad::read(&request.data);
        let components = request.sa.components.get();
        if components & ServiceRecord::IDENTITY != ServiceRecord::IDENTITY {
            return Err(Status::InsufficientComponents);
        }
        if switch.port_of(Gid(record.gid)) != Some(port) {
            return Err(Status::InvalidGid);
        }
        if components & ServiceRecord::LEASE == 0 {
            record.lease.set(u32::MAX);
        }
        // Only the owning port can change a service, so its key protects nothing.
        record.key.zero();
        self.expire(now);
        self.0
            .retain(|service| !service.record.matches(&record, ServiceRecord::IDENTITY));
        if self.0.iter().filter(|service| service.port == port).count() >= SERVICES_PER_PORT {
            return Err(Status::NoResources);
        }
        let lease = Some(record.lease.get()).filter(|&lease| lease != u32::MAX);
        let expires = lease.map(|lease| now + Duration::from_secs(lease.into()));
        self.0.push(Service {
            port,
            record,
            expires,
        });
        Ok(record)
    }

    pub fn remove(&mut self, port: PortNumber, request: &SaMad) -> Result<ServiceRecord, Status> {
        let query = mad::read(&request.data);
        let is_meant = |service: &Service| {
            service.port == port && service.record.matches(&query, ServiceRecord::IDENTITY)
        };
        let position = self.0.iter().position(is_meant).ok_or(Status::NoRecords)?;
        Ok(self.0.remove(position).record)
    }

    pub fn find(&mut self, now: Instant, request: &SaMad) -> Table {
        self.expire(now);
        Table::matching(request, self.0.iter().map(|service| service.record))
    }

    pub fn forget(&mut self, port: PortNumber) {
        self.0.retain(|service| service.port != port);
    }

    fn expire(&mut self, now: Instant) {
        self.0
            .retain(|service| service.expires.is_none_or(|end| now < end));
    }
}
