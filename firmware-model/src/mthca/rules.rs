//! Commands that hardware carries out although they pull something from under its own feet.

use super::icm::PAGE;
use super::{Command, Cqn, Eqn, Hca, Opcode, Srqn};

impl Hca {
    pub(super) fn rule_broken_by(&self, opcode: Opcode, command: &Command) -> Option<&'static str> {
        let number = command.input_modifier;
        let (broken, rule) = match opcode {
            Opcode::Hw2SwCq => (
                self.cqs.get(Cqn(number))?.users > 0,
                "a CQ must not be freed while a queue pair uses it",
            ),
            Opcode::Hw2SwSrq => (
                self.srqs.get(Srqn(number))?.users > 0,
                "an SRQ must not be freed while a queue pair uses it",
            ),
            Opcode::Hw2SwEq => (
                self.cqs.iter().any(|cq| cq.eqn == Eqn(number)),
                "an EQ must not be freed while a CQ uses it",
            ),
            Opcode::UnmapIcm => {
                let range = command.input..command.input.saturating_add(u64::from(number) * PAGE);
                let holds = self.qps.table.has_context_in(&range)
                    || self.cqs.has_context_in(&range)
                    || self.srqs.has_context_in(&range)
                    || self.eqs.table.has_context_in(&range)
                    || self.regions.table.has_context_in(&range);
                (
                    holds,
                    "ICM must not be unmapped while it holds a context that the card owns",
                )
            }
            _ => return None,
        };
        broken.then_some(rule)
    }
}
