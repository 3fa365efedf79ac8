// Stacks, and sums over them. A stack or a frame is a number, since there can be millions.
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

class Stacks {
  constructor(index) {
    this.count = index.stacks;
    this.frames = index.frames.map(([name, path, position, standing]) => ({ name, path, position, standing }));
    // Two runs may have been made in different folders.
    this.ignoresFolders = index.runs.length > 1;
    this.starts = new Uint32Array(this.count + 1); // In `all`, where each is outermost first.
    this.all = new Uint32Array(index.stackedFrames);
    this.standings = Uint8Array.from(this.frames, (frame) => frame.standing);
    this.leastStanding = new Uint8Array(this.count); // A frame with less is a library's.
    this.hasLibraryFrames = false;
    const packed = new Packed("stacks"), { starts, all, standings, leastStanding } = this;
    for (let stack = 0, at = 0; stack < this.count; stack++) {
      leastStanding[stack] = packed.next();
      const shared = packed.next(), end = at + shared + packed.next();
      for (let depth = 0; at < end; depth++, at++) {
        all[at] = depth < shared ? all[starts[stack - 1] + depth] : packed.next();
        this.hasLibraryFrames ||= standings[all[at]] < leastStanding[stack];
      }
      starts[stack + 1] = end;
    }
    this.ownOnly = true;
    this.setIgnoresLines(false);
  }

  // Maps each frame, and each stack, to the first that counts as the same.
  setIgnoresLines(ignoresLines) {
    const firsts = new Map();
    const sameFrame = (this.sameFrame = Uint32Array.from(this.frames, (frame, number) => {
      const position = ignoresLines && frame.name ? "" : frame.position, place = baseName(frame.path) + position;
      frame.text = frame.name && place ? `${frame.name} (${place})` : frame.name || place || "(no name)";
      const key = this.ignoresFolders ? frame.text : `${frame.text}\n${frame.path}`;
      return firsts.get(key) ?? firsts.set(key, number).get(key);
    }));
    const { starts, all } = this, mask = 2 ** Math.ceil(Math.log2(2 * this.count + 1)) - 1;
    const slots = new Int32Array(mask + 1).fill(-1);
    const equal = (a, b) => {
      const length = starts[a + 1] - starts[a];
      let depth = 0;
      if (length !== starts[b + 1] - starts[b]) return false;
      while (depth < length && sameFrame[all[starts[a] + depth]] === sameFrame[all[starts[b] + depth]]) depth++;
      return depth === length;
    };
    this.sameStack = new Uint32Array(this.count).map((_, stack) => {
      let hash = 0;
      for (let at = starts[stack]; at < starts[stack + 1]; at++) {
        hash = Math.imul(hash + sameFrame[all[at]] + 1, 0x9e3779b1);
        hash ^= hash >>> 15;
      }
      let slot = hash & mask;
      while (slots[slot] >= 0 && !equal(slots[slot], stack)) slot = (slot + 1) & mask;
      return slots[slot] < 0 ? (slots[slot] = stack) : slots[slot];
    });
  }

  // Sets `matches` to 1 for each stack with a frame that has the text in it, or to null for no text.
  search(text) {
    const wanted = text.trim().toLowerCase(), { starts, all } = this;
    const found = (this.found = Uint8Array.from(this.frames, ({ name, path, position }) =>
      wanted !== "" && `${name} (${baseName(path)}${position}) ${path}${position}`.toLowerCase().includes(wanted)));
    this.matches = wanted === "" ? null : new Uint8Array(this.count).map((_, stack) => {
      for (let at = starts[stack]; at < starts[stack + 1]; at++) if (found[all[at]]) return 1;
      return 0;
    });
  }

  // Innermost first.
  framesOf(stack) {
    return [...this.all.subarray(this.starts[stack], this.starts[stack + 1])].reverse();
  }
}

// Two figures for each stack that the search matches: one to rank by, and one to show beside it.
class Tally {
  constructor(stacks) {
    this.stacks = stacks;
    this.values = new Float64Array(stacks.count);
    this.extras = new Float64Array(stacks.count);
    this.total = this.extraTotal = this.unfilteredTotal = 0;
    this.before = null; // In a difference, what was subtracted.
  }

  // Returns whether it matched.
  add(stack, value, extra) {
    this.unfilteredTotal += value;
    if (this.stacks.matches?.[stack] === 0) return false;
    this.values[this.stacks.sameStack[stack]] += value;
    this.extras[this.stacks.sameStack[stack]] += extra;
    this.total += value;
    this.extraTotal += extra;
    return true;
  }

  subtract(other) {
    for (let stack = 0; stack < this.values.length; stack++) {
      this.values[stack] -= other.values[stack];
      this.extras[stack] -= other.extras[stack];
    }
    for (const sum of ["total", "extraTotal", "unfilteredTotal"]) this[sum] -= other[sum];
    this.before = other;
    return this;
  }

  // The branch of all its stacks. Each call starts a new walk, from their innermost frames.
  root() {
    const root = new Branch(this, this.stacks.starts.slice(1), -1), before = this.before?.values;
    for (let stack = 0; stack < this.values.length; stack++) {
      if (this.values[stack] || before?.[stack] || (before && this.extras[stack])) root.add(stack);
    }
    return root;
  }
}

// The stacks of a tally that have the same innermost frames, up to `frame`.
class Branch {
  constructor(tally, positions, frame) {
    this.tally = tally;
    this.positions = positions; // How far the walk has come in each stack.
    this.frame = frame;
    this.members = [];
    this.value = this.extra = this.before = 0;
    this.weight = 0; // Gains and losses both add to this.
    this.known = null;
  }

  add(stack) {
    const tally = this.tally;
    this.members.push(stack);
    this.value += tally.values[stack];
    this.weight += Math.abs(tally.values[stack]);
    this.extra += tally.extras[stack];
    if (tally.before) this.before += tally.before.values[stack];
  }

  // A branch for each next frame, heaviest first. The stacks that end here are in one with frame -1.
  callers() {
    if (this.known) return this.known;
    const { starts, all, sameFrame, standings, leastStanding, ownOnly } = this.tally.stacks, positions = this.positions;
    const branches = new Map();
    let last = null;
    for (const stack of this.members) {
      let at = positions[stack];
      while (ownOnly && at > starts[stack] && standings[all[at - 1]] < leastStanding[stack]) at--;
      const frame = at > starts[stack] ? sameFrame[all[--at]] : -1;
      positions[stack] = at;
      if (last?.frame !== frame) last = branches.get(frame);
      if (!last) branches.set(frame, (last = new Branch(this.tally, positions, frame)));
      last.add(stack);
    }
    return (this.known = [...branches.values()].sort((a, b) => b.weight - a.weight));
  }

  // The frames from this one on that all of its weight has, and the branch of the last.
  chain() {
    const frames = this.frame < 0 ? [] : [this.frame];
    let end = this;
    while (end.frame >= 0 && end.callers()[0].frame >= 0 && end.callers()[0].weight === this.weight) {
      end = end.callers()[0];
      frames.push(end.frame);
    }
    return { frames, end };
  }

  // The ways through its callers that each have at least this weight. One is split further only if
  // its parts account for most of it.
  ways(least) {
    return this.callers().filter((caller) => caller.frame >= 0 && caller.weight >= least).flatMap((caller) => {
      const { frames, end } = caller.chain(), further = end.ways(least);
      const covered = further.reduce((sum, way) => sum + way.branch.weight, 0);
      return covered < 0.8 * caller.weight ? [{ frames, branch: end }] : further.map((way) => ({ ...way, frames: [...frames, ...way.frames] }));
    });
  }

  heaviestStack() {
    const values = this.tally.values;
    return this.members.reduce((best, stack) => (Math.abs(values[stack]) > Math.abs(values[best]) ? stack : best));
  }
}
