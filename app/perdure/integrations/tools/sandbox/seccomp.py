"""The filter on system calls, compiled by the host's libseccomp."""

import ctypes
import errno
import socket
import tempfile
from functools import cache

_ALLOW = 0x7FFF0000
_ERRNO = 0x00050000
_NE = 1
_MASKED_EQ = 7
_CLONE_NEWUSER = 0x10000000
_TIOCSTI = 0x5412
_INT = 0xFFFFFFFF
_RISKY = """acct add_key bpf chroot delete_module fanotify_init finit_module fsconfig fsmount fsopen
fspick init_module io_uring_enter io_uring_register io_uring_setup kexec_file_load kexec_load keyctl
memfd_create mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open pidfd_getfd
pivot_root process_madvise process_vm_readv process_vm_writev ptrace quotactl reboot request_key
setns swapoff swapon syslog umount2 unshare userfaultfd msgget semget shmget mq_open"""
_SHARED_WITH_THE_HOST = """chown fchown fchownat lchown file_setattr inotify_add_watch ioprio_set
mq_unlink msgctl msgrcv msgsnd semctl semop semtimedop setpriority shmat shmctl"""
_ATTRIBUTES = """fremovexattr fsetxattr lremovexattr lsetxattr removexattr removexattrat setxattr
setxattrat"""
_MODES_AND_TIMES = "chmod fchmod fchmodat futimesat utime utimensat utimes"
_ON_ANOTHER_PROCESS = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
_NEWER = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}
"""Unknown to an older libseccomp. Their numbers are the same on every architecture."""

ArgumentCondition = tuple[int, int, int, int]
"""The argument's index, a comparison, and two operands."""
SyscallRule = tuple[str, int, tuple[ArgumentCondition, ...]]


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("comparison", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


@cache
def compile_filter(*, has_namespaces: bool, network: bool) -> str:
    """Return the filter in hex.

    It is empty without libseccomp, and the probe then shows what is not isolated.
    """
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return ""
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    try:
        for name, error, conditions in _list_rules(has_namespaces, network):
            number = _NEWER.get(name) or library.seccomp_syscall_resolve_name(name.encode())
            array = (_Comparison * len(conditions))(*(_Comparison(*each) for each in conditions))
            if number >= 0:
                library.seccomp_rule_add_array(context, _ERRNO | error, number, len(array), array)
        with tempfile.TemporaryFile() as exported:
            library.seccomp_export_bpf(context, exported.fileno())
            exported.seek(0)
            return exported.read().hex()
    finally:
        library.seccomp_release(context)


def _list_rules(has_namespaces: bool, network: bool) -> list[SyscallRule]:
    def refuse(
        names: str, *conditions: ArgumentCondition, error: int = errno.EPERM
    ) -> list[SyscallRule]:
        return [(name, error, conditions) for name in names.split()]

    rules = refuse(_RISKY) + refuse("clone", (0, _MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))
    rules += refuse("clone3", error=errno.ENOSYS)  # its flags cannot be seen; libc then uses clone
    rules += refuse("ioctl", (1, _MASKED_EQ, _INT, _TIOCSTI))
    if network or has_namespaces:  # no namespace holds a VSOCK
        rules += refuse("socket", (0, _MASKED_EQ, _INT, socket.AF_VSOCK))
    else:
        rules += refuse("socket")
    if network:
        rules += refuse("socket", (0, _MASKED_EQ, _INT, socket.AF_UNIX))
    if network or not has_namespaces:
        for type in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # such a pair can send to any address
            rules += refuse("socketpair", (1, _MASKED_EQ, 0xF, type))
    if not has_namespaces:
        # Landlock guards what files hold, and not their modes or times. Programs expect to be able
        # to set those on their own files, so these calls succeed and do nothing.
        rules += refuse(f"{_MODES_AND_TIMES} fchmodat2", error=0)
        rules += refuse(_ATTRIBUTES, error=errno.EOPNOTSUPP)  # which `cp -p` and `sed -i` accept
        rules += refuse(_SHARED_WITH_THE_HOST)
        rules += refuse(_ON_ANOTHER_PROCESS, (0, _NE, 0, 0))
    return rules
