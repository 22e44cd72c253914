package sms

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Verified reports that the owner of phone entered the correct code from address, which
// is "" if unknown. It refunds one code to the counters of unverified codes, if the phone
// was sent one within the last hour and since its last verification.
//
// [VerifyGuards] does this for its route. Call Verified for codes that are checked elsewhere.
func (c Config) Verified(ctx context.Context, e *middleware.Engine, phone, address string) error {
	err := c.applyDefaults()
	n := lookupNumber(phone, c.Region)
	if err == nil && n == nil {
		err = errors.New("phone is not a valid phone number") // without the value, which is personal data
	}
	if err == nil && address != "" {
		address, err = e.Parse(keyfunc.IP, address)
	}
	if err == nil {
		err = c.newRefunder(e).refundCode(ctx, n.e164, address)
	}
	if err != nil {
		return fmt.Errorf("sms: %w", err)
	}
	return nil
}

// A verificationRefunder refunds verified codes to the windows that count unverified ones.
type verificationRefunder struct {
	engine      *middleware.Engine
	rangeDigits int

	lock, pending, rangeBudget, rangeCaptcha, addressBudget, serviceCaptcha *store.Meter
}

func (c *Config) newRefunder(e *middleware.Engine) *verificationRefunder {
	newMeter := func(suffix string, per time.Duration) *store.Meter {
		name := c.Name + "-" + suffix
		return &store.Meter{Space: getServiceSpace(store.Window, name), Name: name, Kind: store.Window, Per: per}
	}
	return &verificationRefunder{engine: e, rangeDigits: c.RangeDigits,
		lock:           newMeter("verifying", time.Minute),
		pending:        newMeter(pendingSuffix, time.Hour),
		rangeBudget:    newMeter(rangeSuffix, preset.Day),
		rangeCaptcha:   newMeter(rangeCaptchaSuffix, preset.Day),
		addressBudget:  newMeter(addressSuffix, preset.Day),
		serviceCaptcha: newMeter(serviceCaptchaSuffix, time.Hour),
	}
}

func (v *verificationRefunder) refundCode(ctx context.Context, e164, address string) error {
	// The lock makes reading and resetting the pending counter atomic, so concurrent
	// verifications of one phone refund only one code.
	phoneID := v.engine.ID(e164)
	lockAndRead := []store.Op{
		{Meter: v.lock, ID: phoneID, Limit: 1, Cost: 1},
		{Meter: v.pending, ID: phoneID, Type: store.Peek, Limit: store.NoLimit},
	}
	if _, err := v.engine.Apply(ctx, lockAndRead); err != nil || lockAndRead[0].Verdict != store.Fits {
		return err
	}
	ops := []store.Op{{Meter: v.lock, ID: phoneID, Type: store.Reset}}
	if lockAndRead[1].Used > 0 {
		rangePrefix := getRangePrefix(e164, v.rangeDigits)
		ops = append(ops, store.Op{Meter: v.pending, ID: phoneID, Type: store.Reset},
			v.newRefundOp(v.rangeBudget, rangePrefix), v.newRefundOp(v.rangeCaptcha, rangePrefix),
			v.newRefundOp(v.addressBudget, address), v.newRefundOp(v.serviceCaptcha, "global"))
	}
	_, err := v.engine.Apply(ctx, ops)
	return err
}

func (v *verificationRefunder) newRefundOp(meter *store.Meter, keyValue string) store.Op {
	return store.Op{Meter: meter, ID: v.engine.ID(keyValue), Type: store.Adjust, Cost: -1}
}
