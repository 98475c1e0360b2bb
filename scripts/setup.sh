# shellcheck shell=bash
# Set-up steps that the other scripts source. Each does nothing if its work is already done, and
# writes only to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# All checkouts share this folder, and it is safe to delete.
dev_cache=${XDG_CACHE_HOME:-$HOME/.cache}/rekindle-dev

# The versions of Kubernetes and of Helm that the cluster tests run on.
newest_tools=(1.34.3 4.2.0)
oldest_tools=(1.30.3 3.15.1)

build_packages=(
  ca-certificates ccache cmake g++ mold ninja-build pkg-config
  libabsl-dev libboost-dev libcli11-dev libcpprest-dev libfmt-dev libhwy-dev libpcre2-dev
  libprotobuf-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev
  nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler zlib1g-dev
)
development_packages=(
  clang-format clang-tidy git iproute2 libboost-context-dev libgmock-dev libgtest-dev openssl
  python3-venv shellcheck
)

die() {
  echo "$0: $*" >&2
  exit 1
}

# Runs apt-get as root, and waits for any other package manager that is running.
apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -q -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 "$@" >&2
}

# One dead source fails an update, though the lists that matter may have arrived, so this goes on.
update_package_lists() {
  apt_get update || echo "Going on with the package lists at hand." >&2
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "Not a Debian system; assuming that it has the equivalents of: $*" >&2
    return
  fi
  local package installed missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed ')
  for package in "$@"; do
    [[ $installed =~ \ "$package"[\ ,] ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    die "packages are missing and there is no sudo; as root, run: apt-get install ${missing[*]}"
  fi
  echo "Installing ${missing[*]}" >&2
  update_package_lists
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# Prints how many compilers can run at once within a container's limits. The largest compilation
# needs about 1.5 GiB.
job_count() {
  if [[ -n ${REKINDLE_JOBS:-} ]]; then
    echo "$REKINDLE_JOBS"
    return
  fi
  local jobs memory_kib file limit period
  jobs=$(nproc)
  if [[ -r /sys/fs/cgroup/cpu.max ]]; then
    read -r limit period </sys/fs/cgroup/cpu.max
    [[ $limit == max ]] || jobs=$((limit / period < jobs ? (limit + period - 1) / period : jobs))
  fi
  memory_kib=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo)
  for file in /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes}; do
    if [[ -r $file ]] && read -r limit <"$file" && [[ $limit != max ]]; then
      memory_kib=$((limit / 1024 < memory_kib ? limit / 1024 : memory_kib))
    fi
  done
  limit=$((memory_kib / (1536 * 1024)))
  echo $((limit < 1 ? 1 : limit < jobs ? limit : jobs))
}

# Scripts that run side by side, as in .ci/run, take turns in the build folder.
with_build_lock() {
  mkdir -p "$root/build"
  flock --close "$root/build/.lock" "$@"
}

configure() {
  with_build_lock cmake -S "$root" -B "$root/build" -G Ninja "$@" >/dev/null
}

compile() {
  with_build_lock ninja -C "$root/build" -j "$(job_count)" "$@" >&2
}

# Puts the pinned Python packages on PATH, and links .venv to them for editors.
use_python_packages() {
  local requirements=$root/tests/requirements.txt venv
  venv=$dev_cache/venv-$(sha256sum <"$requirements" | cut -c1-16)
  mkdir -p "$dev_cache"
  {
    flock 8
    if [[ ! -e $venv/complete ]]; then
      /usr/bin/python3 -m venv --clear "$venv" >&2
      "$venv/bin/pip" install --quiet --no-compile -r "$requirements" >&2
      touch "$venv/complete"
    fi
  } 8>"$dev_cache/lock"
  [[ -d $root/.venv && ! -L $root/.venv ]] || ln -sfn "$venv" "$root/.venv"
  export PATH=$venv/bin:$PATH
}

# unpack_packages FOLDER PACKAGE...: extracts Debian packages into FOLDER. It is for those whose
# installation would start a service, now and at every boot, or displace another package.
unpack_packages() {
  local folder=$1 staging archive
  shift
  [[ ! -d $folder ]] || return 0
  mkdir -p "$dev_cache"
  staging=$(mktemp -d "$folder.XXXXXX")
  update_package_lists
  (cd "$staging" && apt-get -q -o APT::Sandbox::User="$(id -un)" download "$@" >&2)
  for archive in "$staging"/*.deb; do dpkg-deb --extract "$archive" "$staging/files"; done
  mv -T "$staging/files" "$folder"
  rm -r "$staging"
}

# Puts prometheus and promtool on PATH.
use_prometheus() {
  export PATH=$PATH:$dev_cache/prometheus/usr/bin
  command -v prometheus >/dev/null || unpack_packages "$dev_cache/prometheus" prometheus
}

# Sets `busybox` to the path of a statically linked BusyBox.
use_busybox() {
  unpack_packages "$dev_cache/busybox" busybox-static
  busybox=$dev_cache/busybox/bin/busybox
  [[ -x $busybox ]] || busybox=$dev_cache/busybox/usr/bin/busybox
}

# tools_folder KUBERNETES_VERSION HELM_VERSION: prints the folder in which those are installed.
tools_folder() {
  echo "$dev_cache/kubernetes-$1-helm-$2"
}

# Prints why this machine cannot run the test cluster, or nothing if it can.
cluster_obstacle() {
  if ((EUID != 0)); then
    echo "they need root"
  elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
    echo "they need to create namespaces, which this container forbids"
  elif ! command -v micromamba >/dev/null &&
    [[ ! -e $(tools_folder "${newest_tools[@]}")/complete ||
    ! -e $(tools_folder "${oldest_tools[@]}")/complete ]]; then
    echo "they need micromamba, to install Kubernetes and Helm from conda-forge"
  fi
}

# Puts on PATH what tests/cluster needs, apart from Kubernetes and Helm.
use_cluster_tools() {
  local runtime=$dev_cache/container-runtime
  install_packages buildah curl iproute2 iptables libseccomp2 openssl procps
  unpack_packages "$runtime" containerd containernetworking-plugins etcd-server runc
  use_busybox
  use_prometheus
  export PATH=$runtime/usr/bin:$runtime/usr/sbin:$PATH
  export TESTCLUSTER_CNI_DIR=$runtime/usr/lib/cni TESTCLUSTER_BUSYBOX=$busybox
}

# use_kubernetes KUBERNETES_VERSION HELM_VERSION: puts those first on PATH.
use_kubernetes() {
  local folder
  folder=$(tools_folder "$@")
  if [[ ! -e $folder/complete ]]; then
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels \
      --channel conda-forge kubernetes-{server,client}="$1" kubernetes-helm="$2" >&2
    touch "$folder/complete"
  fi
  export PATH=$folder/bin:$PATH
}

# Downloads every tool that the tests will ask for, so that a caller can overlap that with a build.
fetch_test_tools() {
  use_prometheus
  [[ -z $(cluster_obstacle) ]] || return 0
  use_cluster_tools
  use_kubernetes "${oldest_tools[@]}"
  use_kubernetes "${newest_tools[@]}"
}

# use_hub_model VARIABLE ID: exports the model's folder as VARIABLE, unless that is set already.
use_hub_model() {
  local folder=${!1:-}
  if [[ -z $folder ]]; then
    folder=$("$root/build/rekindle" download "$2")
  fi
  export "$1=$folder"
}

use_test_model() {
  use_hub_model REKINDLE_TEST_MODEL HuggingFaceTB/SmolLM2-135M-Instruct
}

# The cluster tests need only the first of these.
use_test_models() {
  use_test_model
  use_hub_model REKINDLE_TEST_EXPERTS_MODEL ibm-granite/granite-3.1-1b-a400m-instruct
  use_hub_model REKINDLE_TEST_TOOLS_MODEL ibm-granite/granite-4.0-350m
}

# run_module PYTHON MODULE [ARGUMENT]...: replaces the shell with one of the repository's Python
# modules. Their imports start at the repository's root.
run_module() {
  PYTHONPATH=$root exec "$1" -B -u -m "${@:2}"
}

# own_venv NAME PIP_ARGUMENT...: sets `python` to that of a separate environment, for a benchmark
# whose packages the tests do not need.
own_venv() {
  local venv=$dev_cache/$1
  python=$venv/bin/python
  [[ ! -e $venv/complete ]] || return 0
  install_packages python3-venv
  echo "Installing Python packages into $venv" >&2
  /usr/bin/python3 -m venv --clear "$venv" >&2
  "$python" -m pip install --quiet "${@:2}" >&2
  touch "$venv/complete"
}

set_up_for_building() {
  install_packages "${build_packages[@]}"
  [[ -e $root/build/build.ninja ]] || configure -DREKINDLE_TESTS=OFF
}

set_up_for_development() {
  install_packages "${build_packages[@]}" "${development_packages[@]}"
  use_python_packages
  configure -DREKINDLE_TESTS=ON
}
