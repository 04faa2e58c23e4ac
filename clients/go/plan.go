package shortlist

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

const (
	// As top, everyPlace makes the server score even the options whose probability is negligible.
	everyPlace = math.MaxInt32
	// The samples that the server itself falls back on when a greedy answer is invalid.
	fallbackN, fallbackSeed = 4, 0
)

// A plan is one call's request, and the steps from its response to the caller's.
//
// The server cannot know what a scorer or a key will reject, so the client makes the cut at top.
// Usually it asks for the whole ranking. Under fill, top also decides how much is sampled, so there
// it asks again, with the same seed and twice the top, until enough are left. If the only candidate
// was decoded greedily and is rejected, the client asks for samples.
type plan struct {
	request  *pb.GenerateRequest
	verdicts *verdicts
	ranking  ranking
	top      int
	started  time.Time
}

func newPlan(request *pb.GenerateRequest, options []CallOption) (plan, error) {
	request = mergedWithTask(request, options)
	selection, call := request.GetSelection(), newCallSettings(options)
	own := &verdicts{scorer: call.scorer, key: call.key, known: map[string]verdict{}}
	if selection.GetPrune() {
		if err := call.refuseExaminers("prune, which drops candidates that it might prefer"); err != nil {
			return plan{}, err
		}
	}
	top := int(selection.GetTop())
	if selection.GetFill() {
		top = max(top, 1)
	} else if own.mayReject() {
		request = askingForWholeRanking(request)
	}
	return plan{request, own, ranking{selection, top, own}, top, time.Now()}, nil
}

// settle gives the response that the caller is to see, which may have no Best. It calls generate
// if too few answers are accepted. Rank has no generate.
func (p plan) settle(first *pb.GenerateResponse, generate sender) (*pb.GenerateResponse, error) {
	if !p.verdicts.mayReject() {
		return first, nil
	}
	kept := first
	further, err := p.review(p.request, first)
	for further != nil && generate != nil {
		if further.TimeBudget != nil && *further.TimeBudget <= 0 {
			markPartial(kept)
			break
		}
		var response *pb.GenerateResponse
		if response, err = generate(further); err != nil {
			break
		}
		further, err = p.review(further, response)
		// The earlier response may have got further: it had more time, or another model gave it.
		hasFewer := len(response.Ranking) < len(kept.Ranking)
		if hasFewer && response.Partial {
			markPartial(kept)
		} else if !hasFewer || response.Model == kept.Model {
			kept = response
		}
	}
	if err != nil {
		return nil, err
	}
	if kept != first && p.isGreedy(first) && kept.Best == nil {
		first.Candidates[0].Index = int32(len(kept.Candidates))
		kept.Candidates = append(kept.Candidates, first.Candidates[0]) // The error gets its reason too.
	}
	p.noteShortfall(kept)
	return kept, nil
}

// review ranks the accepted answers. If they are too few, it returns a request that may give more.
func (p plan) review(
	sent *pb.GenerateRequest, response *pb.GenerateResponse,
) (*pb.GenerateRequest, error) {
	if response.Best == nil {
		return nil, nil
	}
	offered := len(response.Ranking)
	if err := p.verdicts.apply(validInOrder(response)); err != nil {
		return nil, err
	}
	counted := p.ranking.apply(response)
	if response.Best == nil && p.isGreedy(response) && sent.Seed == nil {
		sampling := p.repeated(sent, response)
		sampling.N, sampling.Seed = proto.Int32(fallbackN), proto.Uint32(fallbackSeed)
		return sampling, nil
	}
	isReadAlone := response.Candidates[0].FromReader && response.Seed == nil
	maySample := sent.GetSampleBelow() < 1 && !p.ranking.isOfOptions(response)
	if response.Best == nil && isReadAlone && maySample {
		sampling := p.repeated(sent, response)
		sampling.SampleBelow = proto.Float64(1)
		return sampling, nil
	}
	top, n := max(int(sent.GetSelection().GetTop()), 1), len(response.Candidates)
	hasMore := sent.GetSelection().GetFill() && !response.Partial && top <= offered && offered < n
	if hasMore && counted < p.top {
		wider := p.repeated(sent, response)
		wider.Seed, wider.Selection.Top = response.Seed, proto.Int32(int32(min(2*top, n)))
		return wider, nil
	}
	return nil, nil
}

func (p plan) isGreedy(response *pb.GenerateResponse) bool {
	isSampledOrScored := response.Seed != nil || p.ranking.isOfOptions(response)
	return len(response.Candidates) == 1 && !response.Candidates[0].FromReader && !isSampledOrScored
}

// repeated copies the request, with the response's date and what is left of the time budget.
func (p plan) repeated(sent *pb.GenerateRequest, response *pb.GenerateResponse) *pb.GenerateRequest {
	again := proto.CloneOf(sent)
	if chat := again.GetChat(); chat != nil && response.Date != "" {
		chat.Date = response.Date
	}
	if budget := p.request.TimeBudget; budget != nil {
		again.TimeBudget = proto.Float64(*budget - time.Since(p.started).Seconds())
	}
	return again
}

// noteShortfall replaces the server's warning, which is about the top that the server was sent.
func (p plan) noteShortfall(response *pb.GenerateResponse) {
	response.Warnings = slices.DeleteFunc(response.Warnings, func(text string) bool {
		return strings.Contains(text, " of the top ")
	})
	if ranked := len(response.Ranking); ranked > 0 && ranked < min(p.top, len(response.Candidates)) {
		step := "scoring"
		if p.verdicts.scorer == nil {
			step = "voting"
		}
		warning := fmt.Sprintf("only %d of the top %d are left after %s", ranked, p.top, step)
		response.Warnings = append(response.Warnings, warning)
	}
}

func askingForWholeRanking(request *pb.GenerateRequest) *pb.GenerateRequest {
	selection := request.GetSelection()
	if selection != nil && selection.Top != nil && *selection.Top < 1 {
		return request // The server refuses it.
	}
	whole := proto.CloneOf(request)
	if whole.GetConstraint().GetChoices() != nil {
		whole.Selection = cmp.Or(whole.Selection, &pb.Selection{})
		whole.Selection.Top = proto.Int32(everyPlace)
	} else if selection != nil {
		whole.Selection.Top = nil
	}
	return whole
}

func markPartial(response *pb.GenerateResponse) {
	response.Partial, response.Replay = true, pb.Replay_REPLAY_BEST_EFFORT
}
