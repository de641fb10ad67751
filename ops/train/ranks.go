package train

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/ranks"
	"kiln/ops"
	"kiln/ops/internal/buffers"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/collective"
	"kiln/ops/optim"
)

// On several ranks a step has three meetings (package ranks): at its start, where any rank may stop the run; before
// the backward pass, which sums the gradients; and before the update, so that it happens on all ranks or on none.

// A team is what a trainer keeps for training on several ranks.
type team struct {
	group *ranks.Group // set once the trainer agrees with those of the other ranks
	// name tells this trainer's meetings from those of another.
	name    string
	reducer *collective.Reducer
	summed  bool // the step's loss is that of all ranks

	warnedOfData bool
}

// meet returns every rank's value of own. The text what must be the same on all ranks.
func meet[T any](g *ranks.Group, what string, own T) []T {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(own) // of plain data
	all := make([]T, g.Size)
	for rank, payload := range collective.Meet(g, "train", what, encoded.Bytes()) {
		_ = gob.NewDecoder(bytes.NewReader(payload)).Decode(&all[rank])
	}
	return all
}

func (t *Trainer) during(what string) string {
	return fmt.Sprintf("%s in step %d of trainer %s", what, t.steps+1, t.team.name)
}

// alignEvery is how often a run compares the ranks' weights, which a callback or a cell may change meanwhile.
const alignEvery = 100

// align gives every rank the weights of rank 0, if they differ, and rank 0's place in the run.
func (t *Trainer) align() {
	g := ranks.Joined()
	if t.next != Batch && (t.shared || g != nil) && (g == nil || g != t.team.group) {
		t.abandon() // a saved session has only rank 0's share of the step
	}
	if g == nil || t.next != Batch {
		return
	}
	type status struct {
		Name    string
		First   bool
		Weights [sha256.Size]byte
		Place   place
		Data    string
	}
	own := status{newRunName()[:4], g != t.team.group, sha256.Sum256(ops.Norms(t.surveyed).Bytes()), t.place(), t.describeData()}
	all := meet(g, fmt.Sprintf("the start of training after step %d", t.steps), own)
	differs := slices.IndexFunc(all, func(s status) bool { return s.Weights != all[0].Weights })
	if first := slices.ContainsFunc(all, func(s status) bool { return s.First }); first || differs >= 0 {
		if !first && g.Rank == 0 {
			fmt.Fprintf(log.Writer(), "the weights on rank %d were changed otherwise than on rank 0, so all ranks go on from those of rank 0\n", differs)
		}
		t.gatherState()
		t.broadcastState(g)
		t.team.group, t.team.name = g, all[0].Name
	}
	t.goTo(all[0].Place)
	if other := slices.IndexFunc(all, func(s status) bool { return s.Data != all[0].Data }); other >= 0 && g.Rank == 0 && !t.team.warnedOfData {
		t.team.warnedOfData = true
		fmt.Fprintf(log.Writer(), "rank %d has other data than rank 0. Each takes only its share of a batch, so all need the same whole set; "+
			"has one of them drawn random numbers that the other has not?\n", other)
	}
}

// describeData returns a text that differs between ranks whose data does. Of a large set it has only the size,
// since every rank would look at every file.
func (t *Trainer) describeData() string {
	const mostCompared = 200_000
	switch data := t.loader(); {
	case data == nil:
		return ""
	case data.Set().Len() > mostCompared:
		return strconv.Itoa(data.Set().Len())
	default:
		return t.fingerprintOf(data)
	}
}

func (t *Trainer) broadcastState(g *ranks.Group) {
	var state []*ops.Tensor
	tensors := t.tensors()
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		tensor := tensors[name]
		lasting := tensor.IsParameter() || strings.HasPrefix(name, checkpoint.Prefix) || slices.Contains(t.firstBuffers, tensor)
		if lasting && !buffers.Expanded(tensor) {
			state = append(state, tensor)
		}
	}
	collective.Broadcast(g, "train", "a trainer's weights and state", state, 0)
}

// agreeToStep returns why a run must stop, which any rank may ask for. In the background it gives way to a rank that is running a cell.
func (t *Trainer) agreeToStep(r *run) (stop string, gaveWay bool) {
	if reason := r.stop.Load(); reason != nil {
		stop = *reason
	}
	g := t.team.group
	if g == nil {
		return stop, false
	}
	meet := g.Meet
	if r.background {
		meet = g.Offer
	}
	reasons, err := meet(t.during("the start"), []byte(stop))
	if err != nil {
		panic(ops.Errorf("train", "%v", err))
	}
	for _, reason := range reasons {
		if len(reason) > 0 {
			r.stop.CompareAndSwap(nil, new(string(reason)))
			return string(reason), false
		}
	}
	return "", reasons == nil
}

// seedOffset gives each rank a random stream of its own. Rank 0's is that of a lone process.
func seedOffset() uint64 { return uint64(ranks.Rank()) * 0x9e3779b97f4a7c15 }

// share returns the part of each batch that this rank has.
func (t *Trainer) share() float64 {
	if t.team.group == nil {
		return 1
	}
	size := t.team.group.Size
	if data := t.loader(); data != nil {
		size = data.Position().Size
	}
	from, to := ranks.Share(size)
	return float64(to-from) / float64(size)
}

// backwardOnAllRanks is the backward pass of a step's last batch. It sums the gradients, the loss and the metrics
// over the ranks, and averages the running statistics of batch norms.
func (t *Trainer) backwardOnAllRanks(lend bool) {
	params := slices.DeleteFunc(slices.Clone(t.surveyed), func(p *ops.Tensor) bool { return !p.RequiresGrad() })
	names, values := t.metrics.names(), []*ops.Tensor{t.total}
	for _, name := range names {
		values = append(values, t.metrics.mean(name).Scale(t.share()))
	}
	if !t.team.reducer.Fits(t.team.group, params, len(values)) {
		var statistics []*ops.Tensor
		for _, b := range t.buffers {
			if b.live.DType().IsFloat() {
				statistics = append(statistics, b.live)
			}
		}
		t.team.reducer = collective.NewReducer(t.team.group, params, statistics, len(values))
	}
	sums := t.team.reducer.Sum(collective.Sum{
		Op: "train", What: t.during(fmt.Sprintf("the backward pass with the metrics %q", names)) + ", summing the gradients",
		Loss: t.loss, Values: ops.Concat(0, values...), Lend: lend,
	})
	t.total, t.metrics, t.team.summed = sums.Slice(0, 0, 1), &means{}, true
	for i, name := range names {
		t.metrics.add(name, sums.Slice(0, i+1, i+2), 1)
	}
}

// lossSoFar returns the step's loss on all ranks, after a phase that is reported on.
func (t *Trainer) lossSoFar(phase Phase) (loss float64) {
	if phase >= Forward {
		loss = t.total.Item()
	}
	if t.team.group == nil {
		return loss
	}
	all := meet(t.team.group, t.during(fmt.Sprint("the report on the phase ", phase)), loss)
	if t.team.summed {
		return loss
	}
	sum := 0.0
	for _, part := range all {
		sum += part
	}
	return sum
}

// agreeOnUpdate returns rank 0's rate, and the reason of a condition that was met on any rank.
func (t *Trainer) agreeOnUpdate(rate float64, rejected string) (float64, string) {
	g, modes := t.team.group, ops.CurrentModes()
	if g == nil {
		return rate, rejected
	}
	// The message is the rate, the random counter and the reason. It is sent at every step, so it does without meet's gob.
	order := binary.LittleEndian
	own := append(order.AppendUint64(order.AppendUint64(nil, math.Float64bits(rate)), modes.Counter), rejected...)
	all := collective.Meet(g, "train", t.during("the update"), own)
	for _, payload := range slices.Backward(all) { // so that the lowest rank's reason wins
		rejected = cmp.Or(string(payload[16:]), rejected)
		modes.Counter = max(modes.Counter, order.Uint64(payload[8:])) // so that one number in a checkpoint serves every rank
	}
	rate = math.Float64frombits(order.Uint64(all[0]))
	ops.SetModes(modes)
	return rate, rejected
}

// stepOptimizer is the optimizer's Step. Unless that is sure to give the same bits on all ranks, each parameter
// then gets the value that it has on one of them. With ShardOptimizer only that rank updates it.
func (t *Trainer) stepOptimizer() {
	optimizer := t.config.Optimizer
	if t.team.group == nil || elementwise(optimizer) && !t.config.ShardOptimizer {
		optimizer.Step()
		return
	}
	t.team.reducer.UpdateInShards("train", func(owners map[*ops.Tensor]int) {
		if t.config.ShardOptimizer {
			optimizer.(optim.Shardable).Shard(owners)
		}
		optimizer.Step()
	})
}

// elementwise reports whether an optimizer's step is known to have no random draws and no matrix
// products. Each GPU chooses the kernel of a product by timing, so ranks may round it differently.
func elementwise(optimizer optim.Optimizer) bool {
	switch optimizer.(type) {
	case *optim.AdamW, *optim.SGD:
		return true
	}
	return false
}

// gatherState gives every rank the optimizer's whole state, until the next step.
func (t *Trainer) gatherState() {
	if optimizer, ok := t.config.Optimizer.(optim.Shardable); ok {
		optimizer.Gather()
	}
}

// A tally is the sums of a validation's loss and metrics, and the examples that each covers.
type tally struct{ Sums, Examples map[string]float64 }

// overRanks adds up the tallies of all ranks.
func (own tally) overRanks() tally {
	g := ranks.Joined()
	if g == nil {
		return own
	}
	total := tally{map[string]float64{}, map[string]float64{}}
	for _, part := range meet(g, "the end of a validation", own) {
		for name, sum := range part.Sums {
			total.Sums[name], total.Examples[name] = total.Sums[name]+sum, total.Examples[name]+part.Examples[name]
		}
	}
	return total
}

// onRankZero calls f on that rank alone. If all ranks are here, they wait for it and get its error.
func onRankZero(what string, f func() error) (err error) {
	g, text := ranks.Joined(), ""
	if ranks.Rank() == 0 {
		if err = f(); err != nil {
			text = err.Error()
		}
	}
	if g != nil {
		if texts := g.MeetIfAllCome(what, []byte(text)); texts != nil && g.Rank > 0 && len(texts[0]) > 0 {
			return errors.New(string(texts[0]))
		}
	}
	return err
}

// onAllRanks returns err, or else the error that another rank has at this point.
func onAllRanks(what string, err error) error {
	g, own := ranks.Joined(), ""
	if g == nil {
		return err
	}
	if err != nil {
		own = err.Error()
	}
	for rank, text := range meet(g, what, own) {
		if text != "" && err == nil {
			err = fmt.Errorf("on rank %d: %s", rank, text)
		}
	}
	return err
}
