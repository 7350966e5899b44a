# SPDX-License-Identifier: GPL-2.0-or-later
"""The guests' root image: this machine's distribution with its stock kernel, and nothing of egwd.

It is built from this machine's apt sources, and kept in ~/.cache/egwd under a hash of this file
and of the extra packages.
"""

import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "egwd")
KERNELS = {"debian": "linux-image-cloud-amd64", "ubuntu": "linux-image-virtual"}
PACKAGES = ("systemd-sysv udev dbus kmod initramfs-tools zstd systemd-timesyncd systemd-resolved nftables "
            "iproute2 iputils-ping procps curl dnsmasq-base nginx openssl python3").split()

# The second disk holds the project, so that the image need not change when that does.
AGENT_UNIT = """\
[Unit]
IgnoreOnIsolate=yes
[Service]
ExecStartPre=mount -o ro /dev/vdb /mnt
ExecStart=python3 -B /mnt/tests/vm/guest/agent.py
[Install]
WantedBy=multi-user.target
"""

CUSTOMIZE = """
systemctl enable agent.service
systemctl disable nginx.service systemd-timesyncd.service systemd-resolved.service
systemctl mask getty.target serial-getty@ttyS0.service apt-daily.timer apt-daily-upgrade.timer
systemctl mask ldconfig.service
rm -f /etc/systemd/system/multi-user.target.wants/containerd.service
rm -f /etc/systemd/system/multi-user.target.wants/etcd.service
echo guest >/etc/hostname
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
rm -f /etc/resolv.conf /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list
touch /etc/resolv.conf
"""

PACK = """
mkdir root
tar -xf root.tar -C root --exclude './dev/*'
cp root/boot/vmlinuz-* image/kernel
cp root/boot/initrd.img-* image/initrd
/usr/sbin/mkfs.ext4 -q -d root image/root.ext4 4G
"""


def output(*argv):
    return subprocess.check_output(argv, text=True, timeout=120).splitlines()


def apt_sources(release):
    lines = output("apt-get", "indextargets", "--no-release-info", "--format",
                   "deb $(REPO_URI) $(RELEASE) $(COMPONENT)", "Created-By: Packages")
    suites = [release + suffix for suffix in ("", "-updates", "-security")]
    return sorted({line for line in lines if line.split()[2] in suites})


def root_image(extra_packages=()):
    """The folder with kernel, initrd and root.ext4."""
    system = platform.freedesktop_os_release()
    release = system["VERSION_CODENAME"]
    recipe = Path(__file__).read_bytes() + " ".join(extra_packages).encode()
    image = CACHE / f"{release}-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if image.exists():
        return image
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        Path(work, "image").mkdir()
        Path(work, "agent.service").write_text(AGENT_UNIT)
        Path(work, "customize").write_text(CUSTOMIZE)
        Path(work, "apt.conf").write_text("\n".join(output("apt-config", "dump", "--no-empty", "Acquire")))
        subprocess.run(["mmdebstrap", "--quiet", "--variant=apt", "--aptopt=apt.conf",
                        "--include=" + ",".join([KERNELS[system["ID"]], *PACKAGES, *extra_packages]),
                        "--customize-hook=upload agent.service /etc/systemd/system/agent.service",
                        "--customize-hook=upload customize /customize",
                        '--customize-hook=chroot "$1" sh -e /customize',
                        release, "root.tar", *apt_sources(release)],
                       cwd=work, stdin=subprocess.DEVNULL, check=True, timeout=1500)
        subprocess.run([*(["fakeroot"] if os.geteuid() else []), "sh", "-ec", PACK], cwd=work, check=True,
                       timeout=600)
        Path(work, "image").rename(image)
    return image
