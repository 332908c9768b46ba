//! What `serve` gives up before it reads anything from a guest or the network.
//!
//! A seccomp filter leaves only the system calls that a running card makes. It cannot read paths or
//! addresses, so Landlock narrows the few calls that take one. `docs/security.md` says what remains.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, NetPort, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr,
};
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use softhca_wire::icrc::UDP_PORT;

/// The newest Landlock whose rights we have tested. An older kernel enforces those that it knows.
const LANDLOCK: ABI = ABI::V9;
/// The bits of `socket`'s second argument that are not flags.
const SOCKET_TYPE: c_int = 0xf;

/// The calls that may have any arguments.
#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Descriptors that are already open, or that QEMU or a monitor client sends.
    SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_close, SYS_lseek, SYS_ftruncate, SYS_fstat,
    SYS_fstatfs, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_accept4, SYS_shutdown, SYS_getsockopt, SYS_setsockopt, SYS_getsockname,
    // Finding the switch, or becoming it.
    SYS_bind, SYS_listen, SYS_connect, SYS_geteuid,
    // Waiting, and time.
    SYS_futex, SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep,
    SYS_sched_yield, SYS_restart_syscall,
    // Memory, and the seeds of hash tables.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_getrandom,
    // Threads and signals. Another filter answers clone3.
    SYS_clone3, SYS_set_robust_list, SYS_rseq, SYS_sched_getaffinity, SYS_gettid, SYS_getpid,
    SYS_sigaltstack, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_exit, SYS_exit_group,
    // Removing our sockets' files.
    SYS_statx, SYS_newfstatat, SYS_unlinkat,
];

/// Older forms of those, which the C library prefers where they exist.
#[cfg(target_arch = "x86_64")]
const OLDER_FORMS: &[c_long] = &[SYS_poll, SYS_epoll_wait, SYS_unlink];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_FORMS: &[c_long] = &[];

/// What one card needs that another may not.
#[derive(Default)]
pub struct Sandbox<'a> {
    /// The absolute paths of the sockets to remove at the end.
    pub socket_files: Vec<&'a Path>,
    /// Whether the switch is reached by TCP, and not by a Unix socket.
    pub spans_hosts: bool,
    /// Whether there are routes to measure, which takes a UDP socket for each.
    pub has_routes: bool,
}

impl Sandbox<'_> {
    /// Confines this thread, and every thread that it starts from now on. Returns what this kernel
    /// cannot forbid, if anything.
    pub fn enter(&self) -> Result<Option<&'static str>> {
        // Under RUST_BACKTRACE this loads the symbols, which a panic could no longer open.
        drop(Backtrace::capture().to_string());
        let landlock = self.restrict_paths().context("Landlock failed")?;
        self.restrict_calls().context("seccomp failed")?;
        Ok(match landlock {
            LandlockStatus::Available { effective_abi, .. } if effective_abi >= ABI::V4 => None,
            LandlockStatus::Available { .. } if !self.spans_hosts => None,
            LandlockStatus::Available { .. } => Some(
                "before Linux 6.7, Landlock cannot keep a card with --member from other TCP ports",
            ),
            LandlockStatus::NotEnabled | LandlockStatus::NotImplemented => Some(
                "this kernel runs without Landlock, so only seccomp confines a card: \
                 one that was taken over could remove your files",
            ),
        })
    }

    fn restrict_paths(&self) -> Result<LandlockStatus> {
        let mut rules = Ruleset::default()
            .handle_access(AccessFs::from_all(LANDLOCK))?
            .handle_access(AccessNet::from_all(LANDLOCK))?
            .create()?;
        // The right to remove a file can be given only for a whole folder.
        for folder in self.socket_files.iter().filter_map(|file| file.parent()) {
            rules = rules.add_rule(PathBeneath::new(PathFd::new(folder)?, AccessFs::RemoveFile))?;
        }
        if self.spans_hosts {
            // The switch's TCP port has RoCEv2's number, and is called from any port.
            rules = rules
                .add_rule(NetPort::new(UDP_PORT, AccessNet::from_all(LANDLOCK)))?
                .add_rule(NetPort::new(0, AccessNet::BindTcp))?;
        }
        Ok(rules.restrict_self()?.landlock)
    }

    fn restrict_calls(&self) -> Result<()> {
        let mut sockets = Vec::new();
        if !self.spans_hosts {
            sockets.push([AF_UNIX, SOCK_SEQPACKET]);
        }
        for domain in [AF_INET, AF_INET6] {
            sockets.extend(self.spans_hosts.then_some([domain, SOCK_STREAM]));
            sockets.extend(self.has_routes.then_some([domain, SOCK_DGRAM]));
        }
        let sockets = sockets
            .into_iter()
            .map(|[domain, kind]| rule(&[(0, !0, domain), (1, SOCKET_TYPE, kind), (2, !0, 0)]));
        let not_executable = || Ok::<_, anyhow::Error>(vec![rule(&[(2, PROT_EXEC, 0)])?]);
        let flags = [
            F_GETFD,
            F_SETFD,
            F_GETFL,
            F_SETFL,
            F_DUPFD_CLOEXEC,
            F_GET_SEALS,
        ];
        let mut allowed = BTreeMap::from([
            (SYS_socket, sockets.collect::<Result<_>>()?),
            (SYS_mmap, not_executable()?),
            (SYS_mprotect, not_executable()?),
            (SYS_clone, vec![rule(&[(0, CLONE_THREAD, CLONE_THREAD)])?]),
            (SYS_fcntl, one_of(1, &flags)?),
            (SYS_ioctl, one_of(1, &[FIONBIO as c_int])?),
            (SYS_prctl, one_of(0, &[PR_SET_NAME, PR_SET_TIMERSLACK])?),
            // This is how a process aborts.
            (SYS_tgkill, one_of(0, &[std::process::id().cast_signed()])?),
        ]);
        allowed.extend(
            ALLOWED
                .iter()
                .chain(OLDER_FORMS)
                .map(|&call| (call, Vec::new())),
        );

        // A filter cannot read clone3's flags. Told that there is no such call, libc uses clone.
        let clone3 = BTreeMap::from([(SYS_clone3, Vec::new())]);
        install(
            clone3,
            SeccompAction::Errno(ENOSYS as u32),
            SeccompAction::Allow,
        )?;
        install(
            allowed,
            SeccompAction::Allow,
            SeccompAction::Errno(EPERM as u32),
        )
    }
}

/// Matches a call if each `(argument, mask, value)` does.
fn rule(conditions: &[(u8, c_int, c_int)]) -> Result<SeccompRule> {
    let conditions = conditions.iter().map(|&(argument, mask, value)| {
        let [mask, value] = [mask, value].map(|bits| bits.cast_unsigned().into());
        SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(mask),
            value,
        )
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}

fn one_of(argument: u8, values: &[c_int]) -> Result<Vec<SeccompRule>> {
    values
        .iter()
        .map(|&value| rule(&[(argument, !0, value)]))
        .collect()
}

fn install(
    calls: BTreeMap<c_long, Vec<SeccompRule>>,
    listed: SeccompAction,
    others: SeccompAction,
) -> Result<()> {
    let filter = SeccompFilter::new(calls, others, listed, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::{self, ErrorKind};
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::process::Command;
    use std::thread;

    use super::*;

    /// The confinement ends with the thread, and so leaves the other tests alone.
    fn on_a_thread(work: impl FnOnce() + Send) {
        thread::scope(|scope| scope.spawn(work).join().unwrap());
    }

    #[track_caller]
    fn assert_refused<T>(outcome: io::Result<T>) {
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            Some(ErrorKind::PermissionDenied)
        );
    }

    #[test]
    fn seccomp_alone_refuses_files_programs_and_the_network_even_to_later_threads() {
        let folder = tempfile::tempdir().unwrap();
        let [notes, new] = ["notes", "new"].map(|name| folder.path().join(name));
        fs::write(&notes, "kept").unwrap();
        let service = folder.path().join("service");
        let _listener = UnixListener::bind(&service).unwrap();
        on_a_thread(|| {
            Sandbox::default().restrict_calls().unwrap();
            on_a_thread(|| {
                assert_refused(File::open(&notes));
                assert_refused(File::create(&new));
                assert_refused(fs::rename(&notes, &new));
                assert_refused(fs::create_dir(&new));
                assert_refused(Command::new("/bin/true").status());
                assert_refused(nix::unistd::execv(c"/bin/false", &[c"false"]).map_err(Into::into));
                assert_refused(UnixStream::connect(&service));
                assert_refused(TcpListener::bind("127.0.0.1:0"));
                assert_refused(UdpSocket::bind("127.0.0.1:0"));
            });
        });
        assert_eq!(fs::read_to_string(notes).unwrap(), "kept");
    }

    #[test]
    fn landlock_leaves_only_our_sockets_folder_and_the_switch_s_port() {
        let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [card, service] = [&ours, &theirs].map(|folder| folder.path().join("socket"));
        let _listeners = [&card, &service].map(|path| UnixListener::bind(path).unwrap());
        let tcp_service = TcpListener::bind("127.0.0.1:0").unwrap();
        on_a_thread(|| {
            let sandbox = Sandbox {
                socket_files: vec![&card],
                spans_hosts: true,
                has_routes: true,
            };
            let abi = match sandbox.restrict_paths().unwrap() {
                LandlockStatus::Available { effective_abi, .. } => effective_abi,
                _ => ABI::Unsupported,
            };
            // Each is refused exactly if this kernel's Landlock knows how.
            let tcp = TcpStream::connect(tcp_service.local_addr().unwrap());
            assert_eq!(tcp.is_err(), abi >= ABI::V4);
            assert_eq!(UnixStream::connect(&service).is_err(), abi >= ABI::V9);
            assert_eq!(fs::read_dir(ours.path()).is_err(), abi >= ABI::V1);
            assert_eq!(fs::remove_file(&service).is_err(), abi >= ABI::V1);
            fs::remove_file(&card).unwrap();
        });
    }
}
