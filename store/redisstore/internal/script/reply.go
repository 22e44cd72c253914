package script

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/store"
)

// A ReplyHeader is the part of a reply that all calls of a batch share.
type ReplyHeader struct {
	Now            store.Time
	EpochReset     bool   // the script started a new nonce epoch
	EvictionPolicy string // maxmemory-policy, if a KindEpoch op required it or EpochReset is true
}

// DecodeReply sets the Reply of each call and the Result of each op. A reply
// consists of Now, EpochReset and the results as numbers, and then EvictionPolicy as text.
func (b *Batch) DecodeReply(reply string) error {
	r := replyReader{unread: reply}
	header := ReplyHeader{Now: store.Time(r.readNumber()), EpochReset: r.readNumber() == 1}
	for _, call := range b.Calls {
		for i := range call.Ops {
			op := &call.Ops[i]
			result := r.readResult(op, header.Now)
			if op.Type <= store.Peek || op.Kind == store.Ban && (op.Type == store.Adjust || op.Type == store.Put) {
				op.Result = result
			} else {
				op.Verdict = result.Verdict
			}
		}
	}
	if r.truncated {
		return fmt.Errorf("truncated script reply: %d bytes for %d calls", len(reply), len(b.Calls))
	}
	header.EvictionPolicy = r.unread
	for _, call := range b.Calls {
		call.Reply = header
	}
	return nil
}

type replyReader struct {
	unread    string
	truncated bool
}

// readResult reads one result. The sign of the first number selects its form.
func (r *replyReader) readResult(op *Op, now store.Time) store.Result {
	switch first := r.readNumber(); {
	case first > 0: // the short form, for a charged Take
		result := store.Result{Used: int64(first), Charged: op.Cost, Reset: store.Time(r.readNumber()), ChargeID: now}
		if op.Kind != store.Window {
			result.ChargeID = result.Reset
		}
		return result
	case first == 0: // an absent ban
		return store.Result{Reset: now}
	default: // the full form
		return store.Result{
			Verdict: store.Verdict(-1 - int64(first)), Used: int64(r.readNumber()), Charged: int64(r.readNumber()),
			Wait:  time.Duration(r.readNumber()) * time.Microsecond,
			Reset: store.Time(r.readNumber()), ChargeID: store.Time(r.readNumber()),
		}
	}
}

func (r *replyReader) readNumber() (number float64) {
	if len(r.unread) < numberSize {
		r.truncated = true
		return 0
	}
	number, r.unread = decodeNumber(r.unread), r.unread[numberSize:]
	return number
}

func decodeNumber(data string) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(data[:numberSize])))
}
