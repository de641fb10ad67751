# Tools are installed into .tools, and nothing outside the checkout changes.
TOOLS := $(CURDIR)/.tools
PYTHON_PACKAGES := jupyter_client nbclient nbformat jupyterlab ipykernel ipywidgets jupyter_console jupyter_kernel_test tensorboard ruff mypy
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

export CGO_ENABLED := 0
# kiln builds with these two versions of Go. Any other fetches the first.
export GOTOOLCHAIN ?= go1.26.8
NEXT_GO := go1.27.0

.PHONY: build build-cu test test-simulated test-next-go test-pretrained lint bench dist tools

build:
	go build -o bin/kiln ./cmd/kiln

# The build that binds the driver through gorgonia.org/cu. Needs a C compiler and conda.
build-cu: $(TOOLS)/cuda/ready
	CUDA_HOME=$(TOOLS)/cuda kernels/cuda/with-cu.sh build -o bin/kiln-cu ./cmd/kiln

# The tests' ranks talk over TCP on loopback. Shared memory would outlive the ones that they kill.
WITH_TOOLS := PATH="$(TOOLS)/py/bin:$(TOOLS)/mpich/bin:$$PATH" \
	$(if $(CONDA),MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo HYDRA_IFACE=lo)

test: $(TOOLS)/py/ready $(TOOLS)/mpich/ready
	$(WITH_TOOLS) go test -timeout 20m ./...

# The CUDA back end on a simulated sm_86, which needs no GPU: kernels, fusion and graphs, then ranks with a stand-in for NCCL.
SIMULATED := KILN_DEVICE=cuda go test -tags simulator
test-simulated: $(TOOLS)/mpich/ready
	$(SIMULATED) -short ./kernels/cuda -run 'Graph|Map|Reduce|CrossEntropy|Resize|EachRowOnce|GroupNorm$$|UserKernel|Diagnose|Decoding|ByProducts|GroupedConv|Own(Attention|Conv|MatMul)$$'
	$(SIMULATED) ./ops -run 'Fusing|WhatIsFused|Repeated|Replayed|ShareAKernel' -programs 50
	$(SIMULATED) ./repl -run LeavesABadIndex
	$(WITH_TOOLS) $(SIMULATED) ./ops/dist -skip 'EveryWay|PlainLoop|Buckets|TakesTheStepBack|SaveWaits|OtherData|DuringARun'

# Only repl and internal/scope rely on Go's insides.
test-next-go: $(TOOLS)/py/ready
	PATH="$(TOOLS)/py/bin:$$PATH" GOTOOLCHAIN=$(NEXT_GO) go test -timeout 20m -short -vet=off ./repl/... ./internal/scope

# Downloads about 1.5 GB of published models into Hugging Face's cache, and checks kiln against their known results.
test-pretrained:
	go test -timeout 20m -tags pretrained -run '^TestReal' ./ops/models ./repl ./cmd/kiln

lint: $(TOOLS)/py/ready $(TOOLS)/bin/golangci-lint
	$(TOOLS)/bin/golangci-lint run --build-tags screenshots,pretrained
	go vet -tags screenshots,pretrained ./...
	$(TOOLS)/py/bin/ruff check .
	$(TOOLS)/py/bin/mypy

# Needs a python3 with PyTorch. CASES may name some of the rows.
bench: build
	python3 bench/compare.py bin/kiln $(CASES)
	$(if $(CASES),,$(firstword $(wildcard $(TOOLS)/py/bin/python) python3) bench/plain.py bin/kiln)

dist:
	scripts/dist.sh

tools: $(TOOLS)/py/ready $(TOOLS)/mpich/ready $(TOOLS)/cuda/ready $(TOOLS)/bin/golangci-lint

$(TOOLS)/py/ready:
	rm -rf $(TOOLS)/py
ifdef CONDA
	$(CONDA) create -q -y -p $(TOOLS)/py -c conda-forge python=3.12 $(PYTHON_PACKAGES)
else
	python3 -m venv $(TOOLS)/py
	$(TOOLS)/py/bin/pip install -q $(PYTHON_PACKAGES)
endif
	touch $@

# Without conda, the tests need the system's own mpiexec.
$(TOOLS)/mpich/ready:
	rm -rf $(@D)
	$(if $(CONDA),$(CONDA) create -q -y -p $(@D) -c conda-forge 'mpich=4.3',mkdir -p $(@D))
	touch $@

$(TOOLS)/cuda/ready:
	rm -rf $(TOOLS)/cuda
	$(or $(CONDA),conda) create -q -y -p $(TOOLS)/cuda -c conda-forge 'cuda-version=12.*' cuda-cudart-dev cuda-driver-dev cuda-nvrtc
	touch $@

$(TOOLS)/bin/golangci-lint:
ifdef CONDA
	$(CONDA) create -q -y -p $(TOOLS)/lint -c conda-forge golangci-lint=2.12
	mkdir -p $(@D) && ln -sf ../lint/bin/golangci-lint $@
else
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
endif
