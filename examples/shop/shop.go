package main

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/redisstore"
)

type config struct {
	redis, policy, altcha                string // from the command-line flags
	redisTimeout                         time.Duration
	secret, partnerSecret, adminPassword string

	smsOutput io.Writer        // replaces an SMS gateway
	clock     func() time.Time // nil except in tests
}

// A shop is the whole site, as one handler.
type shop struct {
	http.Handler
	config config

	engine  *middleware.Engine
	metrics *metrics.Collector
	policy  *policy.Policy // nil without -policy
	redis   *redis.Client  // nil without -redis
	db      database

	loginCaptcha  *image.Captcha
	signInCaptcha captcha.SelfHosted
}

func newShop(c config) (*shop, error) {
	imageCaptcha := &image.Captcha{}
	s := &shop{config: c, db: &memoryDB{rows: map[string]row{}}, loginCaptcha: imageCaptcha, signInCaptcha: imageCaptcha}
	if c.altcha != "" {
		s.signInCaptcha = &altcha.Captcha{}
	}
	err := s.startEngine()
	if err == nil {
		s.Handler, err = s.buildRouter()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *shop) startEngine() (err error) {
	// Behind a proxy, set TrustedProxies too, or all clients have the proxy's address.
	engineConfig := middleware.Config{Secret: []byte(s.config.secret), Clock: s.config.clock}
	if url := s.config.redis; url != "" {
		if !strings.Contains(url, "://") {
			url = "redis://" + url
		}
		options, err := redis.ParseURL(url)
		if err != nil {
			// The parser's error would include the URL and its password.
			return errors.New("-redis must be like 127.0.0.1:6379 or redis://user:password@host:6379/0")
		}
		s.redis = redis.NewClient(options)
		s.db = redisDB{s.redis}
		storeConfig := redisstore.Config{Prefix: "shop", Timeout: s.config.redisTimeout, Clock: s.config.clock}
		if engineConfig.Store, err = redisstore.New(s.redis, storeConfig); err != nil {
			return err
		}
	}
	if s.engine, err = middleware.New(engineConfig); err != nil {
		return err
	}
	s.metrics = metrics.New(s.engine, metrics.Config{})
	return nil
}

// Close releases the shop's resources. Stop the server first.
func (s *shop) Close() {
	if s.policy != nil {
		s.policy.Close()
	}
	if s.engine != nil {
		s.engine.Close()
	}
	if s.redis != nil {
		s.redis.Close()
	}
}
