# dist.sh defines "number" and "stage". The files are packed as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost

Name: etcd-manager
Version: %{number}
Release: 1
Summary: Runs etcd for a Kubernetes control plane
License: Unspecified
AutoReqProv: no
Recommends: e2fsprogs, util-linux

%description
etcd-manager claims a node's etcd volumes, finds its peers, and forms, heals,
resizes, upgrades, backs up and restores etcd. It has etcd built in.

%install
mkdir -p "%{buildroot}"
cp -a "%{stage}/etc" "%{stage}/usr" "%{buildroot}/"

%post
# An upgrade restarts nothing: on all nodes at once, that would cost quorum.
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl disable --now etcd-manager.service || true; fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi

%files
%dir /etc/etcd-manager
/usr/bin/etcd-manager
/usr/bin/etcd-manager-ctl
/usr/lib/systemd/system/etcd-manager.service
/usr/share/etcd-manager
%dir /usr/share/doc/etcd-manager
%license /usr/share/doc/etcd-manager/NOTICES
/usr/share/man/man1/etcd-manager.1.gz
/usr/share/bash-completion/completions/etcd-manager
/usr/share/zsh/site-functions/_etcd-manager
/usr/share/fish/vendor_completions.d/etcd-manager.fish
