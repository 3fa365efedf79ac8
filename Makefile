# A thin front for CMake. Each target first installs what it lacks; see scripts/setup.
BUILD ?= build
PREFIX ?= /usr/local
WITH := scripts/setup $(BUILD)

.PHONY: all install package demo test sanitize lint cross bench clean

all:
	@$(WITH) library -- scripts/build $(BUILD) product

install: all
	@$(WITH) library -- cmake --install $(BUILD) --prefix "$(subst ~/,$(HOME)/,$(PREFIX))"

package:
	@scripts/package $(BUILD)

demo:
	@$(WITH) library nvcc -- scripts/build $(BUILD) -DGPUMEM_DEMO=ON demo_programs
	@scripts/demo $(BUILD)

test:
	@$(WITH) library nvcc tests pythons -- scripts/test $(BUILD)

sanitize:
	@$(WITH) library nvcc tests clang -- scripts/sanitize $(BUILD)

lint:
	@$(WITH) library nvcc tests clang lint bench -- scripts/lint $(BUILD)

cross:
	@$(WITH) library nvcc tests cross -- scripts/cross $(BUILD)

bench:
	@$(WITH) library nvcc bench maths -- scripts/bench $(BUILD) $(ARGS)

clean:
	rm -rf $(BUILD)
