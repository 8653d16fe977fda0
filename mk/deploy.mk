# Dashboards, manifests and the image. Their tools live apart from the proxy's own environment.
DEPLOY := .tools/deploy
COMPOSE := .tools/compose/bin/docker-compose
CLUSTER := .tools/cluster/bin/helm
ROOTFS := .tools/rootfs.tar

.PHONY: deploy-tools test-deploy dashboards image-test lint-dashboards lock-deploy

deploy-tools: $(DEPLOY)/.installed $(COMPOSE) $(CLUSTER) ## What tests/deploy needs beside Prometheus; uses micromamba

test-deploy: $(VENV)/.dev deploy-tools ## Needs Prometheus and Redis or Valkey
	$(BIN)/pytest -n 3 tests/deploy $(ARGS)

dashboards: $(DEPLOY)/.installed ## Write grafana/dashboards/*.json
	$(DEPLOY)/bin/python -m grafana.source grafana/dashboards

image-test: $(VENV)/.dev $(ROOTFS) ## Build the image and run it; needs root, buildah and debootstrap
	$(BIN)/pytest -s tests/deploy/image_check.py

lint: lint-dashboards
lint-dashboards: $(VENV)/.dev $(DEPLOY)/.installed
	$(BIN)/mypy --python-executable $(DEPLOY)/bin/python --cache-dir $(DEPLOY)/mypy -p grafana.source

lock: lock-deploy
lock-deploy: $(UV)
	$(COMPILE) requirements/deploy.in -o requirements/deploy.txt

$(DEPLOY)/.installed: requirements/deploy.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(DEPLOY)
	$(UV) pip install --quiet --python $(DEPLOY) --compile-bytecode -r requirements/deploy.txt
	touch $@

$(COMPOSE):
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/compose --channel conda-forge docker-compose=5.5.1

$(CLUSTER):
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/cluster --channel conda-forge \
		kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16 jaeger-all-in-one=1.31.0

# A base image that needs no container registry.
$(ROOTFS):
	rm -rf .tools/rootfs && mkdir -p .tools
	debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm .tools/rootfs
	tar --create --file $@.part --directory .tools/rootfs --exclude '*.deb' --exclude './var/lib/apt/lists/*' .
	rm -rf .tools/rootfs && mv $@.part $@
